//! Decides which requests the live page answers.
//!
//! Any web site can point a name of its own at this machine, and a visitor's browser would then let
//! it read the page. So a request must name the machine in a way that no site controls.

use std::net::{IpAddr, SocketAddr};

use crate::run::http::{Request, Response};

/// Parses a value of `--preview-host`.
pub(super) fn parse_host(text: &str) -> Result<String, String> {
    let host = host_in(text.trim());
    let is_name = |character: char| character.is_ascii_alphanumeric() || "-._".contains(character);
    let is_url = text.contains('/');
    if !is_url
        && (host.parse::<IpAddr>().is_ok() || (!host.is_empty() && host.chars().all(is_name)))
    {
        return Ok(host);
    }
    Err("give a name or an address alone, as in robot.example.com or 192.168.1.20".into())
}

/// Returns the name or the address in a `Host` header. The port may be that of a tunnel, and is dropped.
fn host_in(header: &str) -> String {
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    let host = match header.rsplit_once(':') {
        Some((host, port)) if is_port(port) && header.parse::<IpAddr>().is_err() => host,
        _ => header,
    };
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().to_string(),
        Err(_) => host.trim_end_matches('.').to_ascii_lowercase(),
    }
}

pub(super) struct Access {
    /// The first is the one to show.
    names: Vec<String>,
    token: Option<String>,
}

impl Access {
    pub(super) fn new(given: &[String], host_name: Option<String>, token: Option<String>) -> Self {
        let mut names = given.to_vec();
        if let Some(name) = host_name.and_then(|name| parse_host(&name).ok()) {
            // This is the name that Avahi announces.
            let on_link = format!("{}.local", name.split('.').next().unwrap_or_default());
            names.extend([name, on_link]);
        }
        names.push("localhost".into());
        Self { names, token }
    }

    /// Returns the address to open in a browser.
    pub(super) fn url(&self, address: SocketAddr) -> String {
        let mut authority = address.to_string();
        if address.ip().is_unspecified() {
            let name = &self.names[0];
            let host = if name.contains(':') { &format!("[{name}]") } else { name };
            authority = format!("{host}:{}", address.port());
        }
        match &self.token {
            Some(token) => format!("http://{authority}/?token={token}"),
            None => format!("http://{authority}/"),
        }
    }

    /// Returns the refusal of a request that is not to be answered.
    pub(super) fn refusal(&self, request: &Request) -> Option<Response> {
        if !request.host.is_some_and(|host| self.is_own(&host_in(host), request.local_address)) {
            let message = "This page does not answer to that name. Use the machine's own name or \
                           address, or allow this one with --preview-host.";
            return Some(Response::error("403 Forbidden", message));
        }
        let given = request.parameter("token").unwrap_or_default();
        if self.token.as_ref().is_some_and(|token| !is_same_secret(token, given)) {
            let message = "This page needs its token. Open the whole address that steadyframe \
                           printed when it started.";
            return Some(Response::error("403 Forbidden", message));
        }
        None
    }

    fn is_own(&self, host: &str, local_address: IpAddr) -> bool {
        let is_own_address = |address: IpAddr| address == local_address || address.is_loopback();
        self.names.iter().any(|name| name == host) || host.parse().is_ok_and(is_own_address)
    }
}

/// The time that this takes does not tell how much of a guess was right.
fn is_same_secret(secret: &str, guess: &str) -> bool {
    let difference = secret.bytes().zip(guess.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
    secret.len() == guess.len() && std::hint::black_box(difference) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_machines_own_names_and_those_that_are_given_are_accepted() {
        let given = ["Robot.Example.com:80", "fd00::7"].map(|text| parse_host(text).unwrap());
        let access = Access::new(&given, Some("Orin.lan".into()), None);
        let is_own = |header| access.is_own(&host_in(header), [192, 168, 1, 20].into());
        let own = [
            "localhost:9",
            "127.0.0.1",
            "[::1]:8080",
            "192.168.1.20:80",
            "ORIN.lan.",
            "orin.local:8",
            "robot.example.com",
            "[fd00::7]",
        ];
        let foreign = [
            "",
            "example.com",
            "localhost.example.com",
            "orin.lan.example.com:80",
            "192.168.1.21",
            "localhost:x",
        ];
        assert_eq!(own.map(is_own), [true; 8]);
        assert_eq!(foreign.map(is_own), [false; 6]);
        assert!(["", "http://robot", "*.lan"].iter().all(|text| parse_host(text).is_err()));
    }
}
