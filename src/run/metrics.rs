//! `--metrics`: answers Prometheus's scrapes.

use std::net::TcpListener;

use super::http::{Request, Response, Server};
use crate::Metrics;
use crate::base::error::Result;

pub(super) fn serve(listener: TcpListener, metrics: Metrics) -> Result<Server> {
    Server::start("metrics", listener, move |request: &Request| {
        Some(match request.path {
            "/metrics" => {
                Response::ok("text/plain; version=0.0.4; charset=utf-8", metrics.to_string())
            }
            _ => Response::error("404 Not Found", "The metrics are at /metrics."),
        })
    })
}
