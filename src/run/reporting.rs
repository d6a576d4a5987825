//! What a pipeline's run and a monitor both do with their figures: the report's files, the metrics,
//! the live page, systemd and the limits on misses.

use std::fs::Metadata;
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;

use super::http::{self, Server};
use super::limits::MissLimits;
use super::metrics;
use super::output::Outputs;
use super::preview::{Preview, PreviewOptions};
use super::service::{self, Service};
use crate::base::error::{Error, Result};
use crate::options::{RecordOptions, parse};
use crate::{Metrics, Report};

/// In `--help`, `display_order` puts the most used outputs before the others.
#[derive(clap::Args)]
pub(super) struct ReportOptions {
    #[command(flatten, next_help_heading = "Verdict")]
    limits: MissLimits,
    /// Write the report as JSON too; with -, to standard output, and the text to standard error
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    #[arg(help_heading = "Output", display_order = 0)]
    json: Option<PathBuf>,
    /// Write the report as a page with charts too
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    #[arg(help_heading = "Output", display_order = 1)]
    html: Option<PathBuf>,
    /// Serve Prometheus metrics on a port of loopback, as in 9733, or an address, as in 0.0.0.0:9733
    #[arg(long, value_name = "ADDR", value_parser = http::parse_address)]
    #[arg(help_heading = "Output", display_order = 2)]
    metrics: Option<SocketAddr>,
    #[command(flatten)]
    pub(super) live_page: PreviewOptions,
    /// on or off: whether to notify systemd and feed its watchdog, if it listens [default: on]
    #[arg(long, value_name = "ON", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    #[arg(num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    pub(super) service: Option<bool>,
}

pub(super) struct Reporting {
    pub(super) files: Outputs,
    /// It is handed to the server at the start.
    listener: Option<TcpListener>,
    pub(super) metrics_address: Option<SocketAddr>,
    server: Option<Server>,
    pub(super) preview: Option<Preview>,
    is_service: bool,
    may_overwrite: bool,
    pub(super) limits: MissLimits,
}

impl Reporting {
    /// Opens the files and the port, so that a bad one fails now and not after a long run. `inputs`
    /// are the files that the run reads.
    pub(super) fn open(
        options: &ReportOptions,
        recording: &RecordOptions,
        inputs: &[Metadata],
    ) -> Result<Self> {
        let files = Outputs::open(&[("json", &options.json), ("html", &options.html)], inputs)?;
        let bound = options.metrics.map(|address| http::listen("metrics", address)).transpose()?;
        let (listener, metrics_address) = bound.unzip();
        let reporting = Self {
            files,
            metrics_address,
            listener,
            server: None,
            preview: Preview::open(&options.live_page)?,
            is_service: options.service.unwrap_or(true) && service::is_under_systemd(),
            may_overwrite: recording.overwrite,
            limits: options.limits,
        };
        let destination = recording.destination();
        if let Some(path) = destination.path.as_ref().filter(|_| !destination.is_folder()) {
            reporting.check_growing_file("record", path)?;
        }
        Ok(reporting)
    }

    /// Checks the path of `--save` or `--record`, whose file is written while the run goes on.
    pub(super) fn check_growing_file(&self, option: &str, path: &Path) -> Result<()> {
        self.files.check_distinct(option, path)?;
        if self.is_service && !self.may_overwrite && !path.is_dir() {
            let alternative = if option == "record" { ", or record to a folder" } else { "" };
            return Err(Error::settings(format!(
                "--{option} {path:?} would be in the way of the service's next start: allow \
                 --overwrite{alternative}"
            )));
        }
        Ok(())
    }

    /// Starts to answer scrapes, if there is a port.
    pub(super) fn serve(&mut self, metrics: Metrics) -> Result<()> {
        let server = self.listener.take().map(|listener| metrics::serve(listener, metrics));
        self.server = server.transpose()?;
        Ok(())
    }

    pub(super) fn preview_url(&self) -> Option<&str> {
        self.preview.as_ref().map(|preview| preview.url.as_str())
    }

    /// Tells systemd that frames are running. Returns `None` if the run is no service.
    pub(super) fn notify_ready(&self, may_idle: bool) -> Option<Service> {
        self.is_service.then(|| Service::notify_ready(may_idle))
    }

    /// Writes the report's files. A failure of one does not prevent the other. A pipe that is
    /// blocked is given up once `may_give_up` is true. The live page is told of the end.
    pub(super) fn write(
        &mut self,
        report: &Report,
        may_give_up: impl FnMut() -> bool,
    ) -> Result<()> {
        let json = self.files.json_unless_blocked(&report.to_json(), may_give_up);
        let html = self.files.write("html", |file| file.write_all(report.to_html().as_bytes()));
        if let Some(preview) = &self.preview {
            preview.finish(report);
        }
        json.and(html)
    }
}
