//! `--preview`: the live page. The page asks for each picture and each update, so a viewer that is
//! slow only asks less often, and without a viewer nothing is copied or encoded.
//!
//! | File | Job |
//! |---|---|
//! | `access`, `token` | Who is answered |
//! | `site`, `cached` | What each path gives, and how viewers share it |
//! | `encoder` | The thread that turns stills into files |
//! | `annotations` | The user's own boxes |
//! | `page.html`, `page.css` | The page's structure and style |
//! | `page.js`, `draw.js` | Its script: the requests and the text, and the charts and overlays |

mod access;
mod annotations;
mod cached;
mod encoder;
mod site;
mod token;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

pub use self::annotations::{Annotation, Annotator};

use self::access::Access;
use self::encoder::Encoder;
use self::site::{Shared, Site};
use super::http::{self, Request, Server};
use super::output::stderr;
use crate::Report;
use crate::base::error::Result;
use crate::base::time::{self, Nanos, SECOND};
use crate::monitor::LiveHandle;
use crate::pipeline::Stills;

/// A viewer is there if the state was asked for this recently.
const VIEWER_TIMEOUT: Nanos = 3 * SECOND;
/// The page asks twice a second, so within this time every viewer learns of the run's end.
const FAREWELL: Duration = Duration::from_millis(900);

#[derive(clap::Args)]
pub(super) struct PreviewOptions {
    /// Serve a live page with the picture, the latency and the latest incidents, on a port of
    /// loopback, as in 8080, or with a token on an address, as in 0.0.0.0:8080
    #[arg(long, value_name = "ADDR", value_parser = http::parse_address)]
    #[arg(help_heading = "Output", display_order = 2)]
    pub(super) preview: Option<SocketAddr>,
    /// Further names or addresses by which that page is reached, as in robot.example.com
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = access::parse_host)]
    #[arg(requires = "preview", help_heading = "Output")]
    preview_host: Vec<String>,
}

pub(super) struct Preview {
    /// They are handed to the server at the start.
    unstarted: Option<(TcpListener, Access)>,
    pub(super) url: String,
    has_token: bool,
    pub(super) annotator: Annotator,
    shared: Arc<Shared>,
    server: Option<Server>,
}

impl Preview {
    /// Opens the port, if one is given.
    pub(super) fn open(options: &PreviewOptions) -> Result<Option<Self>> {
        let Some(address) = options.preview else { return Ok(None) };
        let (listener, address) = http::listen("preview", address)?;
        let has_token = !address.ip().to_canonical().is_loopback();
        let token = has_token.then(token::load_or_create).transpose()?;
        let host_name = crate::board::describe("/".as_ref()).host;
        let access = Access::new(&options.preview_host, host_name, token);
        Ok(Some(Self {
            url: access.url(address),
            unstarted: Some((listener, access)),
            has_token,
            annotator: Annotator::default(),
            shared: Arc::default(),
            server: None,
        }))
    }

    /// Starts to answer, and says where. `stills` has an entry for each source that a pipeline has.
    pub(super) fn serve(&mut self, live: LiveHandle, stills: Vec<Option<Stills>>) -> Result<()> {
        let Some((listener, access)) = self.unstarted.take() else { return Ok(()) };
        let encoder = Encoder::start(stills)?;
        let mut site =
            Site::new(access, live, encoder, self.annotator.clone(), self.shared.clone())?;
        let handler = move |request: &Request| site.respond(request);
        self.server = Some(Server::start("preview", listener, handler)?);
        // Standard output is not used, because it is often kept as the report.
        stderr::announce(&format!("preview   {}", self.url), self.has_token);
        Ok(())
    }

    /// Tells any viewers how the run ended. Only if there are some does this take time.
    pub(super) fn finish(&self, report: &Report) {
        self.shared.verdict.get_or_init(|| report.verdict().into());
        let watched_at = self.shared.watched_at.load(SeqCst);
        if watched_at > 0 && time::now() < watched_at + VIEWER_TIMEOUT {
            std::thread::sleep(FAREWELL);
        }
    }
}
