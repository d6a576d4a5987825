//! `--metrics`: an HTTP server on one thread. It never blocks on a client, and it limits the time
//! and the memory that each client can take.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::Metrics;
use crate::base::error::{Error, Result};
use crate::sys::io::is_readable_within;
use crate::sys::{sched, signals};
use httparse::Status;

const MAX_REQUEST_BYTES: usize = 8192;
const MAX_HEADERS: usize = 64;
/// A further client takes the place of the oldest, so stuck clients cannot keep a scrape out.
const MAX_CLIENTS: usize = 32;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How soon an idle server notices that the run has ended.
const IDLE_WAIT_MS: i32 = 50;

/// Parses the value of `--metrics`. A port without an address is on loopback.
pub(super) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    if let Ok(port) = port.parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    text.parse().map_err(|_| {
        "give a port, as in 9733, or for other machines an address too, as in 0.0.0.0:9733".into()
    })
}

pub(super) fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| {
        Error::system(
            format!(
                "--metrics needs a free port above 1023 on an address of this machine, which \
             {address} is not"
            ),
            error,
        )
    })
}

/// The server's thread. Dropping it ends the thread, and frees the port.
pub(super) struct Server {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub(super) fn start(listener: TcpListener, metrics: Metrics) -> Result<Self> {
        let is_stopped = Arc::<AtomicBool>::default();
        let flag = is_stopped.clone();
        let thread = sched::spawn("metrics", move || serve(&listener, &metrics, &flag))?;
        Ok(Self { is_stopped, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn serve(listener: &TcpListener, metrics: &Metrics, is_stopped: &AtomicBool) {
    // A C program may not ignore SIGPIPE, and its other signals are for its own threads.
    signals::block_all();
    let _ = listener.set_nonblocking(true);
    let mut clients: Vec<Client> = Vec::new();
    while !is_stopped.load(SeqCst) {
        if clients.is_empty() && !is_readable_within(listener, IDLE_WAIT_MS) {
            continue;
        }
        match listener.accept().and_then(|(stream, _)| Client::new(stream)) {
            Ok(client) => {
                if clients.len() == MAX_CLIENTS {
                    clients.remove(0);
                }
                clients.push(client);
            }
            Err(_) => std::thread::sleep(POLL_INTERVAL),
        }
        clients.retain_mut(|client| client.poll(metrics));
    }
}

struct Client {
    stream: TcpStream,
    connected_at: Instant,
    request: Vec<u8>,
    /// The part of the response that has not been sent. It is `None` until the request is complete.
    unsent: Option<Vec<u8>>,
}

impl Client {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, connected_at: Instant::now(), request: Vec::new(), unsent: None })
    }

    /// Serves the client without blocking, and returns whether its connection must stay open.
    fn poll(&mut self, metrics: &Metrics) -> bool {
        if self.connected_at.elapsed() >= CLIENT_TIMEOUT {
            return false;
        }
        match self.exchange(metrics) {
            Ok(is_done) => !is_done,
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        }
    }

    /// Reads and writes at most once each, and returns whether the exchange is over.
    fn exchange(&mut self, metrics: &Metrics) -> io::Result<bool> {
        if self.unsent.is_none() {
            let mut buffer = [0; MAX_REQUEST_BYTES];
            let length = self.stream.read(&mut buffer)?;
            if length == 0 {
                return Ok(true);
            }
            self.request.extend(&buffer[..length]);
            self.unsent = respond(&self.request, metrics);
        }
        let Some(unsent) = &mut self.unsent else { return Ok(false) };
        let sent = self.stream.write(unsent)?;
        unsent.drain(..sent);
        Ok(unsent.is_empty())
    }
}

/// Returns the response to `request`, or `None` if the request is not complete yet.
fn respond(request: &[u8], metrics: &Metrics) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    let parse_result = parsed.parse(&request[..request.len().min(MAX_REQUEST_BYTES)]);
    let path = parsed.path.and_then(|path| path.split('?').next());
    let is_method_allowed = matches!(parsed.method, Some("GET" | "HEAD"));

    let (status, body) = match parse_result {
        Ok(Status::Partial) if request.len() < MAX_REQUEST_BYTES => return None,
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            ("431 Request Header Fields Too Large", String::new())
        }
        Err(_) => ("400 Bad Request", String::new()),
        Ok(_) if !is_method_allowed => {
            ("405 Method Not Allowed\r\nAllow: GET, HEAD", String::new())
        }
        Ok(_) if path == Some("/metrics") => ("200 OK", metrics.to_string()),
        Ok(_) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
    };
    let mut response = format!(
        "HTTP/1.1 {status}\r\n\
         Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\n\
         Connection: close\r\n\r\n",
        body.len()
    );
    if parsed.method != Some("HEAD") {
        response += &body;
    }
    Some(response.into_bytes())
}

#[cfg(test)]
mod tests {
    use super::parse_address;

    #[test]
    fn only_an_address_that_is_spelled_out_leaves_loopback() {
        for text in ["9733", ":9733", " localhost:9733", "127.0.0.1:9733"] {
            assert_eq!(parse_address(text).unwrap().to_string(), "127.0.0.1:9733");
        }
        assert_eq!(parse_address("[::]:9733").unwrap().to_string(), "[::]:9733");
        for text in ["", "robot:9733", "0.0.0.0", "70000"] {
            assert!(parse_address(text).is_err(), "{text}");
        }
    }
}
