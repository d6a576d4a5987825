//! What each path of the live page gives.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde_json::json;

use super::access::Access;
use super::annotations::Annotator;
use super::cached::Cached;
use super::encoder::{Encoded, Encoder, Format};
use super::token;
use crate::base::error::Result;
use crate::base::local_time::LocalTime;
use crate::base::time;
use crate::board::dashboard;
use crate::monitor::{LiveHandle, ReportSoFar};
use crate::report::live::LiveSource;
use crate::run::http::{Request, Response};

const STATE_LIFETIME: Duration = Duration::from_millis(200);
const VIEW_LIFETIME: Duration = Duration::from_millis(60);
const DOWNLOAD_LIFETIME: Duration = Duration::from_millis(500);
const BOARD_LIFETIME: Duration = Duration::from_secs(1);

/// What the server's thread and the run's owner share.
#[derive(Default)]
pub(super) struct Shared {
    /// When the state was last asked for, or zero.
    pub(super) watched_at: AtomicU64,
    /// Set once the run has ended.
    pub(super) verdict: OnceLock<String>,
}

struct SourcePictures {
    view: Cached<Result<Encoded>>,
    download: Cached<Result<Encoded>>,
}

pub(super) struct Site {
    access: Access,
    live: LiveHandle,
    encoder: Encoder,
    annotator: Annotator,
    shared: Arc<Shared>,
    /// By this the page tells a new run from the last.
    run_id: String,
    page: Response,
    state: Cached<Vec<LiveSource>>,
    report: Cached<ReportSoFar>,
    /// `None` for a source that has no picture.
    pictures: Vec<Option<SourcePictures>>,
    board: Option<(Instant, Vec<(String, String)>)>,
}

impl Site {
    pub(super) fn new(
        access: Access,
        live: LiveHandle,
        encoder: Encoder,
        annotator: Annotator,
        shared: Arc<Shared>,
    ) -> Result<Self> {
        let caches = || SourcePictures {
            view: Cached::new(VIEW_LIFETIME),
            download: Cached::new(DOWNLOAD_LIFETIME),
        };
        Ok(Self {
            pictures: encoder.has_pictures().into_iter().map(|has| has.then(caches)).collect(),
            access,
            live,
            encoder,
            annotator,
            shared,
            run_id: token::random()?,
            page: page(&token::random()?),
            state: Cached::new(STATE_LIFETIME),
            report: Cached::new(DOWNLOAD_LIFETIME),
            board: None,
        })
    }

    pub(super) fn respond(&mut self, request: &Request) -> Option<Response> {
        let response = match self.access.refusal(request) {
            Some(refusal) => refusal,
            None => self.route(request)?,
        };
        Some(
            response
                .with_header("Cache-Control", "no-store")
                .with_header("X-Content-Type-Options", "nosniff")
                // No other site may show a picture, or learn the token from a link.
                .with_header("Cross-Origin-Resource-Policy", "same-origin")
                .with_header("Referrer-Policy", "no-referrer"),
        )
    }

    fn route(&mut self, request: &Request) -> Option<Response> {
        match request.path {
            "/" => Some(self.page.clone()),
            "/state" => self.state(),
            "/report.html" => self.report(),
            "/view" => self.picture(request, Format::Shrunk),
            "/picture.png" => self.picture(request, Format::Whole),
            _ => Some(Response::error("404 Not Found", "The page is at /.")),
        }
    }

    fn state(&mut self) -> Option<Response> {
        self.shared.watched_at.store(time::now(), SeqCst);
        let now = LocalTime::now();
        let mut state = json!({
            "run": self.run_id,
            "time": now.time_of_day(),
            "date": now.date_and_zone(),
        });
        let respond =
            |state: serde_json::Value| Response::ok("application/json", state.to_string());
        if let Some(verdict) = self.shared.verdict.get() {
            state["verdict"] = verdict.as_str().into();
            return Some(respond(state));
        }
        let finish = |sources| {
            self.board.take_if(|(read_at, _)| read_at.elapsed() >= BOARD_LIFETIME);
            let read_board = || (Instant::now(), dashboard::readings("/".as_ref()));
            state["board"] = json!(self.board.get_or_insert_with(read_board).1);
            state["has_pictures"] = self.encoder.has_pictures().into();
            state["sources"] = json!(sources);
            respond(state)
        };
        self.state.get(|| self.live.ask_for_sources(), finish)
    }

    fn report(&mut self) -> Option<Response> {
        let finish = |so_far: ReportSoFar| {
            let name = format!("report-{}.html", LocalTime::now().in_file_name());
            attachment(
                Response::ok("text/html; charset=utf-8", so_far.into_report().to_html()),
                &name,
            )
        };
        self.report.get(|| self.live.ask_for_report(), finish)
    }

    fn picture(&mut self, request: &Request, format: Format) -> Option<Response> {
        let source = request.parameter("source").unwrap_or("0").parse().unwrap_or(usize::MAX);
        let Some(Some(pictures)) = self.pictures.get_mut(source) else {
            let message = "There is no such picture. The sources are counted from 0.";
            return Some(Response::error("404 Not Found", message));
        };
        let finish = |encoded| match (encoded, format) {
            (Err(error), _) => Response::error("503 Service Unavailable", error),
            (Ok(Encoded { results, file }), Format::Whole) => {
                let name = format!("source-{source}-frame-{}.png", results.frame);
                attachment(Response::ok("image/png", file), &name)
            }
            // One line of JSON goes before the JPEG, so that an overlay is always of its picture.
            (Ok(Encoded { results, file }), Format::Shrunk) => {
                let mut line = json!(results);
                line["boxes"] = json!(*self.annotator.get(source));
                Response::ok(
                    "application/octet-stream",
                    [format!("{line}\n").into(), file].concat(),
                )
            }
        };
        let cached = match format {
            Format::Shrunk => &mut pictures.view,
            Format::Whole => &mut pictures.download,
        };
        cached.get(|| self.encoder.ask(source, format), finish)
    }
}

fn attachment(response: Response, name: &str) -> Response {
    response.with_header("Content-Disposition", &format!(r#"attachment; filename="{name}""#))
}

/// Returns the page. The browser runs only the script and the styles that carry `nonce`.
fn page(nonce: &str) -> Response {
    let inline = format!(
        "<style nonce=\"{nonce}\">\n{}</style>\n<script type=\"module\" nonce=\"{nonce}\">\n{}</script>",
        include_str!("page.css"),
        [include_str!("draw.js"), include_str!("page.js")].concat(),
    );
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src blob: \
         data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let html = include_str!("page.html").replace("<!-- style and script -->", &inline);
    Response::ok("text/html; charset=utf-8", html).with_header("Content-Security-Policy", &policy)
}
