//! The HTTP server of `--metrics` and `--preview`, on one thread. It only answers `GET` and `HEAD`.
//! It never blocks on a client, and it limits the time and the memory that each client can take.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use httparse::Status;

use crate::base::error::{Error, Result};
use crate::sys::io::is_readable_within;
use crate::sys::{sched, signals};

const MAX_REQUEST_BYTES: usize = 8192;
const MAX_HEADERS: usize = 64;
/// A further client takes the place of the one that has stalled longest, so stuck clients cannot keep
/// others out.
const MAX_CLIENTS: usize = 32;
/// A client has this long to get its response, and as long again whenever it has taken more of that.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How soon an idle server notices that the run has ended.
const IDLE_WAIT_MS: i32 = 50;

/// Parses an address to listen on. A port without an address is on loopback.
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

/// Returns the listener for an option, and its address with the port that it got.
pub(super) fn listen(option: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let bound = TcpListener::bind(address).and_then(|listener| {
        let address = listener.local_addr()?;
        Ok((listener, address))
    });
    bound.map_err(|error| {
        let need = format!(
            "--{option} needs a free port above 1023 on an address of this machine, which \
             {address} is not"
        );
        Error::system(need, error)
    })
}

pub(super) struct Request<'a> {
    pub(super) path: &'a str,
    query: &'a str,
    /// The `Host` header. `None` unless there is exactly one.
    pub(super) host: Option<&'a str>,
    /// The address of this machine to which the client connected.
    pub(super) local_address: IpAddr,
}

impl Request<'_> {
    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

/// Clients that ask for the same thing share its body.
#[derive(Clone)]
pub(super) struct Response {
    status: &'static str,
    /// Whole lines, each with its line break.
    headers: String,
    body: Arc<[u8]>,
}

impl Response {
    pub(super) fn ok(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status: "200 OK", headers: String::new(), body: body.into().into() }
            .with_header("Content-Type", content_type)
    }

    /// Returns a refusal or a failure, with a message for people.
    pub(super) fn error(status: &'static str, message: impl std::fmt::Display) -> Self {
        Self { status, ..Self::ok("text/plain; charset=utf-8", format!("{message}\n")) }
    }

    pub(super) fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

/// Answers a request. It must not block: if it returns `None`, it is soon given the request again.
pub(super) trait Handler: FnMut(&Request) -> Option<Response> + Send + 'static {}

impl<T: FnMut(&Request) -> Option<Response> + Send + 'static> Handler for T {}

/// The server's thread. Dropping it ends the thread, and frees the port.
pub(super) struct Server {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub(super) fn start(name: &str, listener: TcpListener, handler: impl Handler) -> Result<Self> {
        let is_stopped = Arc::<AtomicBool>::default();
        let flag = is_stopped.clone();
        let thread = sched::spawn(name, move || serve(&listener, handler, &flag))?;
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

fn serve(listener: &TcpListener, mut handler: impl Handler, is_stopped: &AtomicBool) {
    // A C program may not ignore SIGPIPE, and its other signals are for its own threads.
    signals::block_all();
    sched::run_in_background();
    let _ = listener.set_nonblocking(true);
    let mut clients: Vec<Client> = Vec::new();
    while !is_stopped.load(SeqCst) {
        if clients.is_empty() && !is_readable_within(listener, IDLE_WAIT_MS) {
            continue;
        }
        match listener.accept().and_then(|(stream, _)| Client::new(stream)) {
            Ok(client) => {
                if clients.len() == MAX_CLIENTS {
                    clients.sort_by_key(|client| client.progressed_at);
                    clients.remove(0);
                }
                clients.push(client);
            }
            Err(_) => std::thread::sleep(POLL_INTERVAL),
        }
        clients.retain_mut(|client| client.poll(&mut handler));
    }
}

struct Client {
    stream: TcpStream,
    local_address: IpAddr,
    connected_at: Instant,
    progressed_at: Instant,
    request: Vec<u8>,
    reply: Option<Reply>,
}

/// A response that is being sent.
struct Reply {
    head: Vec<u8>,
    body: Arc<[u8]>,
    bytes_sent: usize,
}

impl Client {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let local_address = stream.local_addr()?.ip().to_canonical();
        let now = Instant::now();
        Ok(Self {
            stream,
            local_address,
            connected_at: now,
            progressed_at: now,
            request: Vec::new(),
            reply: None,
        })
    }

    /// Serves the client without blocking, and returns whether its connection must stay open.
    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        if self.progressed_at.elapsed() >= STALL_TIMEOUT
            || self.connected_at.elapsed() >= CLIENT_TIMEOUT
        {
            return false;
        }
        match self.exchange(handler) {
            Ok(is_done) => !is_done,
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        }
    }

    /// Reads and writes at most once each, and returns whether the exchange is over.
    fn exchange(&mut self, handler: &mut impl Handler) -> io::Result<bool> {
        if self.reply.is_none() {
            if !self.has_whole_request() {
                let mut buffer = [0; MAX_REQUEST_BYTES];
                let length = self.stream.read(&mut buffer)?;
                if length == 0 {
                    return Ok(true);
                }
                self.request.extend(&buffer[..length]);
            }
            self.reply = self.respond(handler);
        }
        let Some(Reply { head, body, bytes_sent }) = &mut self.reply else { return Ok(false) };
        let rest = [
            io::IoSlice::new(head.get(*bytes_sent..).unwrap_or_default()),
            io::IoSlice::new(&body[bytes_sent.saturating_sub(head.len())..]),
        ];
        *bytes_sent += self.stream.write_vectored(&rest)?;
        self.progressed_at = Instant::now();
        Ok(*bytes_sent == head.len() + body.len())
    }

    fn has_whole_request(&self) -> bool {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        matches!(httparse::Request::new(&mut headers).parse(&self.request), Ok(Status::Complete(_)))
    }

    /// Returns `None` if the request is not complete, or its answer is not ready.
    fn respond(&self, handler: &mut impl Handler) -> Option<Reply> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        let result = parsed.parse(&self.request[..self.request.len().min(MAX_REQUEST_BYTES)]);
        let Response { status, headers, mut body } = match result {
            Ok(Status::Partial) if self.request.len() < MAX_REQUEST_BYTES => return None,
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                Response::error("431 Request Header Fields Too Large", "The request is too long.")
            }
            Err(_) => Response::error("400 Bad Request", "This port speaks plain HTTP."),
            Ok(_) if !matches!(parsed.method, Some("GET" | "HEAD")) => {
                Response::error("405 Method Not Allowed", "Nothing can be changed here.")
                    .with_header("Allow", "GET, HEAD")
            }
            Ok(_) => handler(&self.describe(&parsed))?,
        };
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        if parsed.method == Some("HEAD") {
            body = Arc::default();
        }
        Some(Reply { head: head.into(), body, bytes_sent: 0 })
    }

    fn describe<'a>(&self, parsed: &httparse::Request<'_, 'a>) -> Request<'a> {
        let target = parsed.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut hosts =
            parsed.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host"));
        let host = match (hosts.next(), hosts.next()) {
            (Some(only), None) => str::from_utf8(only.value).ok(),
            _ => None,
        };
        Request { path, query, host, local_address: self.local_address }
    }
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
