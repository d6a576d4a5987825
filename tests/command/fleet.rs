//! `--metrics`, with plain sockets and with a real Prometheus. All of it stays on loopback.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::harness::*;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/jetson/prometheus/rules.yml");

/// A run that serves its metrics on a free port, until it is dropped.
struct Server {
    address: SocketAddr,
    _process: Process,
}

impl Server {
    fn start(folder: &TempDir, arguments: &str) -> Self {
        let arguments = format!("run --backend cpu --hang-limit 1h --metrics 0 {arguments}");
        let mut process = Process::start(command(folder, &arguments).stderr(Stdio::null()));
        let line = process.wait_for_output("metrics   http://");
        let address = line.trim_start_matches("metrics   http://").trim_end_matches("/metrics");
        assert!(address.starts_with("127.0.0.1:"));
        Self { address: address.parse().unwrap(), _process: process }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect_timeout(&self.address, WAIT_LIMIT).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        stream.set_write_timeout(Some(WAIT_LIMIT)).unwrap();
        stream
    }

    /// Sends a request, and returns the whole response.
    fn request(&self, request: &[u8]) -> String {
        let mut stream = self.connect();
        let mut response = Vec::new();
        // The server may hang up on a request that is too long.
        let _ = stream.write_all(request);
        let _ = stream.read_to_end(&mut response);
        String::from_utf8(response).unwrap()
    }

    fn scrape(&self) -> String {
        let response = self.request(b"GET /metrics HTTP/1.1\r\n\r\n");
        let (_headers, body) = response.split_once("\r\n\r\n").unwrap();
        body.into()
    }

    /// Scrapes until the metrics satisfy `condition`, and returns them.
    #[track_caller]
    fn scrape_until(&self, condition: impl Fn(&str) -> bool) -> String {
        eventually_some(|| Some(self.scrape()).filter(|metrics| condition(metrics)))
    }
}

/// Adds up the samples whose lines begin with `prefix`.
fn sum(metrics: &str, prefix: &str) -> f64 {
    let samples = metrics.lines().filter(|line| line.starts_with(prefix));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Creates a named pipe, and opens it so that neither the opening nor a write blocks.
fn create_fifo(path: &Path) -> File {
    execute(piped("mkfifo").arg(path)).exits(0);
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap()
}

#[test]
fn the_metrics_count_each_frame_and_no_client_can_spoil_them() {
    let folder = temp_folder();
    let name = "a\"b\\c.y4m";
    let mut fifo = create_fifo(&folder.path().join(name));
    fifo.write_all(&clip(7)).unwrap();
    let server = Server::start(&folder, &format!("--source {name} --unpaced --deadline 1ns"));

    let mut stuck_clients = Vec::new();
    for _ in 0..100 {
        let mut client = server.connect();
        client.write_all(b"GET /met").unwrap();
        stuck_clients.push(client);
    }
    let huge_request = [b"GET /".as_slice(), &vec![b'a'; 8 << 20]].concat();
    assert!(!server.request(&huge_request).contains("200"));
    for (request, status) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], 404),
        (b"PUT /metrics HTTP/1.1\r\n\r\n", 405),
        (b"\x16\x03\x01", 400),
    ] {
        assert!(server.request(request).starts_with(&format!("HTTP/1.1 {status} ")));
    }

    let counts_of_each_frame = [
        r#"steadyframe_frames_total{fate="late",source="a\"b\\c.y4m"}"#,
        "steadyframe_latency_seconds_count",
        "steadyframe_missed",
    ];
    let metrics = server
        .scrape_until(|metrics| counts_of_each_frame.iter().all(|name| sum(metrics, name) == 7.0));
    assert_eq!(sum(&metrics, "steadyframe_frames_total"), 7.0);
    assert_eq!(sum(&metrics, "steadyframe_deadline"), 1e-9);

    // An incident that never ends is counted all the same.
    eventually(|| {
        // A frame is small enough for a pipe to take all of it or, if it is full, nothing.
        if let Err(error) = fifo.write(&clip_frame(0)) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
        }
        sum(&server.scrape(), "steadyframe_incidents_total{cause=") >= 1.0
    });

    // Even the newest of the stuck clients is disconnected in the end.
    assert_eq!(stuck_clients.last_mut().unwrap().read(&mut [0]).unwrap(), 0);

    let address = server.address.to_string();
    run(&format!("{SMALL} --metrics {address}")).exits(1).says(&["needs a free port", &address]);
}

fn promtool(arguments: &[&str], input: &str) -> Finished {
    let mut process = Process::start(piped("promtool").args(arguments));
    process.write_input(input.as_bytes());
    process.finish()
}

/// A Prometheus server that scrapes two runs, until it is dropped.
struct Prometheus {
    url: String,
    _process: Process,
}

/// One row of a query's result.
#[derive(Debug)]
struct Sample {
    instance: Value,
    value: f64,
}

impl Prometheus {
    fn start(folder: &TempDir, [first, second]: [SocketAddr; 2]) -> Self {
        let config = json!({
            "global": { "scrape_interval": "250ms", "evaluation_interval": "250ms" },
            "rule_files": [RULES],
            "scrape_configs": [{
                "job_name": "steadyframe",
                "static_configs": [{ "targets": [first, second] }],
            }],
        });
        // JSON is valid YAML.
        std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}"));
        command.current_dir(folder).stderr(Stdio::null());
        Self { url: format!("http://{address}"), _process: Process::start(&mut command) }
    }

    /// Repeats a query until it has rows and all their values are above zero.
    fn query(&self, query: &str) -> Vec<Sample> {
        eventually_some(|| {
            let samples = self.query_once(query)?;
            let is_ready = !samples.is_empty() && samples.iter().all(|sample| sample.value > 0.0);
            is_ready.then_some(samples)
        })
    }

    fn query_once(&self, query: &str) -> Option<Vec<Sample>> {
        let finished = promtool(&["query", "instant", "-o", "json", &self.url, query], "");
        let rows: Vec<Value> = serde_json::from_str(&finished.stdout).ok()?;
        let mut samples = Vec::new();
        for row in rows {
            let value = row["value"][1].as_str()?.parse().ok()?;
            samples.push(Sample { instance: row["metric"]["instance"].clone(), value });
        }
        Some(samples)
    }
}

fn queries_in_the_manual() -> Vec<&'static str> {
    let blocks = include_str!("../../docs/deploy/metrics.md").split("```promql\n").skip(1);
    blocks.map(|block| block.split("```").next().unwrap()).collect()
}

#[test]
#[ignore = "needs Prometheus: `make test-fleet`"]
fn prometheus_answers_the_manuals_queries_for_two_boards() {
    let folder = temp_folder();
    let quick = Server::start(&folder, "--size 32x32 --branches stats --fps 100 --deadline 1h");
    let slow = Server::start(&folder, "--size 1920x1080 --fps 5 --deadline 1us");
    promtool(&["check", "rules", RULES], "").exits(0);
    promtool(&["test", "rules", &RULES.replace(".yml", ".test.yml")], "").exits(0);
    let with_an_incident = slow.scrape_until(|metrics| metrics.contains("incidents_total"));
    promtool(&["check", "metrics"], &with_an_incident).exits(0);

    let prometheus = Prometheus::start(&folder, [quick.address, slow.address]);
    prometheus.query("count(instance:steadyframe_latency_seconds:p99 > 0) == 2");
    let queries: [&str; 4] = queries_in_the_manual().try_into().unwrap();
    let [fleet, worst, missing, causes] = queries.map(|query| prometheus.query(query));
    assert!(fleet.len() == 1 && fleet[0].value <= 1.0, "{fleet:?}");
    assert!(worst.len() == 2 && worst[0].value >= worst[1].value, "{worst:?}");
    assert_eq!(missing[0].instance, slow.address.to_string());
    assert_eq!(missing[0].value, 1.0);
    assert!(!causes.is_empty());
}
