//! `--metrics`, with plain sockets and with a real Prometheus. All of it stays on loopback.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};

use super::*;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/jetson/prometheus/rules.yml");

/// Returns its address too.
fn serving(folder: &Path, arguments: &str) -> (Running, String) {
    let mut command =
        command(folder, &format!("run --backend cpu --hang-limit 1h --metrics 0 {arguments}"));
    let mut run = Running(command.stderr(Stdio::null()).spawn().unwrap());
    let mut lines = BufReader::new(run.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let address = lines
        .find_map(|line| Some(line.strip_prefix("metrics   http://")?.replace("/metrics", "")))
        .unwrap();
    assert!(address.starts_with("127.0.0.1:"));
    (run, address)
}

fn ask(address: &str, request: &[u8]) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut answer = Vec::new();
    // The server may hang up on a request that is too long.
    let _ = stream.write_all(request);
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8(answer).unwrap()
}

fn scrape(address: &str) -> String {
    ask(address, b"GET /metrics HTTP/1.1\r\n\r\n").split_once("\r\n\r\n").unwrap().1.into()
}

fn sum(metrics: &str, start: &str) -> f64 {
    let values = metrics.lines().filter(|line| line.starts_with(start));
    values.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn the_metrics_count_each_frame_and_no_client_can_spoil_them() {
    let folder = tempfile::tempdir().unwrap();
    let name = "a\"b\\c.y4m";
    assert!(Command::new("mkfifo").arg(folder.path().join(name)).status().unwrap().success());
    let mut pipe =
        std::fs::File::options().read(true).write(true).open(folder.path().join(name)).unwrap();
    pipe.write_all(&clip(7)).unwrap();
    let (_run, address) =
        serving(folder.path(), &format!("--source {name} --unpaced --deadline 1ns"));

    let stuck = |_| {
        TcpStream::connect(&address)
            .inspect(|mut stream| stream.write_all(b"GET /met").unwrap())
            .unwrap()
    };
    let mut stuck: Vec<_> = (0..100).map(stuck).collect();
    assert!(!ask(&address, &[b"GET /".as_slice(), &vec![b'a'; 8 << 20]].concat()).contains("200"));
    for (request, status) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], 404),
        (b"PUT /metrics HTTP/1.1\r\n\r\n", 405),
        (b"\x16\x03\x01", 400),
    ] {
        assert!(ask(&address, request).starts_with(&format!("HTTP/1.1 {status} ")));
    }
    let late = r#"steadyframe_frames_total{fate="late",source="a\"b\\c.y4m"}"#;
    let is_whole = |metrics: &String| {
        [late, "steadyframe_latency_seconds_count", "steadyframe_missed"]
            .iter()
            .all(|start| sum(metrics, start) == 7.0)
    };
    let metrics = eventually(|| Some(scrape(&address)).filter(is_whole));
    assert_eq!(
        (sum(&metrics, "steadyframe_frames_total"), sum(&metrics, "steadyframe_deadline")),
        (7.0, 1e-9)
    );

    // An incident that never ends is counted all the same.
    eventually(|| {
        pipe.write_all(&clip(1)[clip(0).len()..]).unwrap();
        (sum(&scrape(&address), "steadyframe_incidents_total{cause=") >= 1.0).then_some(())
    });
    assert_eq!(stuck.last_mut().unwrap().read(&mut [0]).unwrap(), 0);
    run(&format!("{SMALL} --metrics {address}")).exits(1).says(&["needs a free port", &address]);
}

fn promtool(arguments: &[&str], input: &str) -> Ran {
    let mut command = Command::new("promtool");
    let mut child = command
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    finish(child)
}

#[test]
#[ignore = "needs Prometheus: `make test-fleet`"]
fn prometheus_answers_the_manuals_queries_for_two_boards() {
    let folder = tempfile::tempdir().unwrap();
    let (_quick, quick) =
        serving(folder.path(), "--size 32x32 --branches stats --fps 100 --deadline 1h");
    let (_slow, slow) = serving(folder.path(), "--size 1920x1080 --fps 5 --deadline 1us");
    promtool(&["check", "rules", RULES], "").exits(0);
    promtool(&["test", "rules", &RULES.replace(".yml", ".test.yml")], "").exits(0);
    let with_an_incident =
        eventually(|| Some(scrape(&slow)).filter(|it| it.contains("incidents_total")));
    promtool(&["check", "metrics"], &with_an_incident).exits(0);

    let config = format!(
        "global: {{scrape_interval: 250ms, evaluation_interval: 250ms}}\nrule_files: ['{RULES}']\nscrape_configs: [{{job_name: steadyframe, static_configs: [{{targets: ['{quick}', '{slow}']}}]}}]"
    );
    std::fs::write(folder.path().join("prometheus.yml"), config).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={server}"),
    ]);
    let _prometheus =
        Running(prometheus.current_dir(&folder).stderr(Stdio::null()).spawn().unwrap());

    let manual = include_str!("../../docs/deploy/metrics.md").split("```promql\n").skip(1);
    let answer = |query: &str| {
        eventually(|| {
            let ran = promtool(
                &[
                    "query",
                    "instant",
                    "-o",
                    "json",
                    &format!("http://{server}"),
                    query.split("```").next()?,
                ],
                "",
            );
            let rows: Vec<Value> = serde_json::from_str(&ran.stdout).ok()?;
            let row = |row: &Value| {
                Some((
                    row["metric"]["instance"].clone(),
                    row["value"][1].as_str()?.parse().ok().filter(|it: &f64| *it > 0.0)?,
                ))
            };
            rows.iter().map(row).collect::<Option<Vec<_>>>().filter(|rows| !rows.is_empty())
        })
    };
    answer("count(instance:steadyframe_latency_seconds:p99 > 0) == 2");
    let [fleet, worst, missing, causes] = &manual.map(answer).collect::<Vec<_>>()[..] else {
        panic!()
    };
    assert!(fleet.len() == 1 && fleet[0].1 <= 1.0 && !causes.is_empty(), "{fleet:?}");
    assert!(worst.len() == 2 && worst[0].1 >= worst[1].1, "{worst:?}");
    assert_eq!(missing[0], (slow.into(), 1.0));
}
