//! `--metrics`: one thread that answers scrapes. It waits for no client, and gives each a bounded
//! time and memory.

use std::io::{self, ErrorKind::WouldBlock, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use steadyframe::Metrics;

const LONGEST_REQUEST: usize = 8192;
const PATIENCE: Duration = Duration::from_secs(5);
/// One more takes the place of the oldest, so stuck clients cannot keep a scrape out.
const MOST_CLIENTS: usize = 32;
const NAP: Duration = Duration::from_millis(5);

/// A port alone is on loopback.
pub(super) fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let port = ["localhost:", ":", ""]
        .iter()
        .find_map(|host| text.strip_prefix(host)?.parse::<u16>().ok());
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or(text.parse().ok()).ok_or(
        "give a port, as in 9733, or for other machines an address too, as in 0.0.0.0:9733".into(),
    )
}

pub(super) fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("--metrics needs a free port above 1023 on an address of this machine, which {address} is not"))
}

/// The thread ends with the process.
pub(super) fn serve(listener: TcpListener, metrics: Metrics) -> io::Result<()> {
    let mut clients: Vec<Client> = Vec::new();
    let serve = move || loop {
        let _ = listener.set_nonblocking(!clients.is_empty());
        match listener.accept().and_then(|(stream, _)| Client::new(stream)) {
            Ok(client) => {
                clients.drain(..usize::from(clients.len() == MOST_CLIENTS));
                clients.push(client);
            }
            Err(_) => std::thread::sleep(NAP),
        }
        clients.retain_mut(|client| {
            client.since.elapsed() < PATIENCE
                && client
                    .advance(&metrics)
                    .map_or_else(|error| error.kind() == WouldBlock, |is_over| !is_over)
        });
    };
    std::thread::Builder::new().name("sf-metrics".into()).spawn(serve).map(drop)
}

struct Client {
    stream: TcpStream,
    since: Instant,
    request: Vec<u8>,
    /// What is left to send of it.
    answer: Option<Vec<u8>>,
}

impl Client {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, since: Instant::now(), request: Vec::new(), answer: None })
    }

    /// Does what needs no waiting, and says whether that was all.
    fn advance(&mut self, metrics: &Metrics) -> io::Result<bool> {
        if self.answer.is_none() {
            let mut piece = [0; LONGEST_REQUEST];
            let length = self.stream.read(&mut piece)?;
            if length == 0 {
                return Ok(true);
            }
            self.request.extend(&piece[..length]);
            self.answer = answer(&self.request, metrics);
        }
        let Some(answer) = &mut self.answer else { return Ok(false) };
        answer.drain(..self.stream.write(answer)?);
        Ok(answer.is_empty())
    }
}

/// `None` until the request is whole.
fn answer(request: &[u8], metrics: &Metrics) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    let outcome = parsed.parse(&request[..request.len().min(LONGEST_REQUEST)]);
    let path = parsed.path.and_then(|path| path.split('?').next());
    let (status, body) = match (outcome, parsed.method, path) {
        (Ok(httparse::Status::Partial), ..) if request.len() < LONGEST_REQUEST => return None,
        (Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders), ..) => {
            ("431 Request Header Fields Too Large", String::new())
        }
        (Err(_), ..) => ("400 Bad Request", String::new()),
        (_, Some("GET" | "HEAD"), Some("/metrics")) => ("200 OK", metrics.to_string()),
        (_, Some("GET" | "HEAD"), _) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed\r\nAllow: GET, HEAD", String::new()),
    };
    let length = body.len();
    let body = if parsed.method == Some("HEAD") { "" } else { &body };
    Some(format!("HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}").into_bytes())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_address_that_is_spelled_out_leaves_loopback() {
        let address = |text| super::address(text).map(|address| address.to_string());
        for text in ["9733", ":9733", " localhost:9733", "127.0.0.1:9733"] {
            assert_eq!(address(text).unwrap(), "127.0.0.1:9733");
        }
        assert_eq!(address("[::]:9733").unwrap(), "[::]:9733");
        assert!(["", "robot:9733", "0.0.0.0", "70000"].iter().all(|text| address(text).is_err()));
    }
}
