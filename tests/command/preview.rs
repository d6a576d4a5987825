//! `--preview`, with plain sockets. `tests/browser/` has the page itself. Every client stays on loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::harness::*;

struct Page {
    process: Process,
    port: u16,
    /// The printed address, from its path on.
    target: String,
}

struct Answer {
    head: String,
    body: Vec<u8>,
}

impl Answer {
    fn status(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or("none")
    }
}

impl Page {
    fn start(folder: &TempDir, arguments: &str) -> Self {
        let mut command = command(folder, &format!("{SMALL} {arguments}"));
        let mut process = Process::start(command.env("STATE_DIRECTORY", folder.path()));
        let line = process.wait_for_log("preview   http://");
        let (_, rest) = line.rsplit_once(':').unwrap();
        let (port, target) = rest.split_at(rest.find('/').unwrap());
        Self { process, port: port.parse().unwrap(), target: target.into() }
    }

    fn send(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        // The server may hang up on a request that is too long.
        let _ = stream.write_all(request.as_bytes());
        stream
    }

    fn ask(&self, request: &str) -> Answer {
        let mut response = Vec::new();
        let _ = self.send(request).read_to_end(&mut response);
        let end = response.windows(4).position(|window| window == b"\r\n\r\n");
        let body = response.split_off(end.map_or(0, |end| end + 4));
        Answer { head: String::from_utf8(response).unwrap(), body }
    }

    /// Asks until the answer is no longer that there is none yet.
    fn get(&self, target: &str) -> Answer {
        eventually_some(|| {
            Some(self.ask(&request_for(target)))
                .filter(|answer| !["503", "none"].contains(&answer.status()))
        })
    }

    fn state(&self) -> Value {
        serde_json::from_slice(&self.get("/state").body).unwrap()
    }

    fn view(&self, source: usize) -> (Value, Vec<u8>) {
        let body = self.get(&format!("/view?source={source}")).body;
        let line_end = body.iter().position(|&byte| byte == b'\n').unwrap();
        (serde_json::from_slice(&body[..line_end]).unwrap(), body[line_end + 1..].into())
    }
}

fn request_for(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

fn decode_png(file: &[u8]) -> (u32, png::ColorType, Vec<u8>) {
    let mut reader = png::Decoder::new(std::io::Cursor::new(file)).read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    let info = reader.next_frame(&mut pixels).unwrap();
    (info.width, info.color_type, pixels)
}

#[test]
fn each_source_has_its_own_pixels_regions_and_figures() {
    let folder = temp_folder();
    let rgb: Vec<u8> = (0..50 * 20 * 3).map(|index| (index * 7 % 251) as u8).collect();
    fs::write(folder.path().join("a.rgb"), &rgb).unwrap();
    let sources = "--source a.rgb,size=50x20,format=rgb24 --source synthetic,size=2562x64";
    let flags = "--loop --fps 20 --tensor near,size=16x16,region=20x10+4+6 --preview 0";
    let page = Page::start(&folder, &format!("{sources} {flags}"));

    // On a machine that is too busy to process a frame in time, a picture can be grey.
    let is_in_colour = |(_, colour, _): &(_, _, _)| *colour == png::ColorType::Rgb;
    let picture =
        eventually_some(|| Some(decode_png(&page.get("/picture.png").body)).filter(is_in_colour));
    assert_eq!(picture, (50, png::ColorType::Rgb, rgb));
    let (first, _) = page.view(0);
    assert_eq!(first["regions"], json!([["near", [4, 6, 20, 10]]]));
    let counted: u64 = items(&first["stats"]["histogram"]).iter().filter_map(Value::as_u64).sum();
    assert_eq!(counted, 50 * 20);

    let (second, jpeg) = page.view(1);
    let mut decoder = zune_jpeg::JpegDecoder::new(std::io::Cursor::new(jpeg));
    decoder.decode().unwrap();
    assert_eq!((&second["width"], decoder.dimensions()), (&json!(2562), Some((854, 21))));
    assert_eq!(page.get("/view?source=2").status(), "404");
}

#[test]
fn without_its_rgb_the_picture_is_grey_and_without_any_plane_there_is_none() {
    let folder = temp_folder();
    let flags = "--size 64x32 --picture none --preview 0";
    let page = Page::start(&folder, flags);
    assert_eq!(decode_png(&page.get("/picture.png").body).1, png::ColorType::Grayscale);
    let page = Page::start(&folder, &format!("{flags} --branches tensor"));
    assert_eq!(page.state()["has_pictures"], json!([false]));
    assert_eq!(page.get("/picture.png").status(), "404");
}

#[test]
fn only_reading_under_the_machines_own_names_is_answered() {
    let folder = temp_folder();
    let page = Page::start(&folder, "--size 32x32 --preview 0 --preview-host robot.example");
    assert_eq!(page.target, "/");
    assert_eq!(names_in(&folder), [""; 0], "loopback needs no token");
    let long = format!("GET / HTTP/1.1\r\nHost: localhost\r\nCookie: {}\r\n\r\n", "a".repeat(8149));
    let cases = [
        ("GET / HTTP/1.1\r\nHost: 127.0.0.1:9\r\n\r\n", "200"),
        ("GET /state HTTP/1.1\r\nhost: Robot.Example:80\r\n\r\n", "200"),
        ("GET /state HTTP/1.1\r\nHost: other.example\r\n\r\n", "403"),
        ("GET /state HTTP/1.1\r\nHost: localhost\r\nHost: other.example\r\n\r\n", "403"),
        ("GET /state HTTP/1.0\r\n\r\n", "403"),
        ("POST /state HTTP/1.1\r\nHost: localhost\r\n\r\n", "405"),
        ("GET /../Cargo.toml HTTP/1.1\r\nHost: localhost\r\n\r\n", "404"),
        (&long[..8192], "431"),
    ];
    for (request, status) in cases {
        assert_eq!(page.ask(request).status(), status, "{request}");
    }
    assert!(page.get("/").head.contains("Content-Security-Policy: default-src 'none'"));
}

#[test]
fn off_loopback_every_path_needs_the_token_which_is_printed_once_and_outlasts_a_restart() {
    let folder = temp_folder();
    let flags =
        "--size 32x32 --preview 0.0.0.0:0 --json a.json --html a.html --record a.sfr --overwrite";
    let page = Page::start(&folder, flags);
    let token = page.target.strip_prefix("/?token=").unwrap().to_owned();
    assert_eq!(token.len(), 32);
    for path in ["/", "/state", "/view", "/picture.png", "/report.html"] {
        for query in [
            String::new(),
            "?token=".into(),
            format!("?token={}", &token[1..]),
            format!("?token={token}0"),
        ] {
            assert_eq!(page.get(&format!("{path}{query}")).status(), "403", "{path}{query}");
        }
        let answer = page.get(&format!("{path}?token={token}"));
        assert_eq!(answer.status(), "200", "{path}");
        assert!(!String::from_utf8_lossy(&answer.body).contains(&token), "{path}");
    }
    page.process.send(Signal::TERM);
    let Finished { stdout, stderr, .. } = page.process.finish().exits(0);
    let files =
        ["a.json", "a.html", "a.sfr"].map(|name| fs::read(folder.path().join(name)).unwrap());
    assert!(!(stdout + &stderr + &String::from_utf8_lossy(&files.concat())).contains(&token));

    let path = folder.path().join("preview-token");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(Page::start(&folder, flags).target, format!("/?token={token}"));
    fs::write(&path, "\u{feff} a-token-of-my-very-own\r\n").unwrap();
    assert_eq!(Page::start(&folder, flags).target, "/?token=a-token-of-my-very-own");
    fs::write(&path, "short").unwrap();
    let mut refused = command(&folder, &format!("{SMALL} {flags}"));
    execute(refused.env("STATE_DIRECTORY", folder.path()))
        .exits(2)
        .says(&["delete it to get a new one"]);
}

#[test]
fn stuck_viewers_keep_out_no_other_and_hold_no_slot() {
    let folder = temp_folder();
    let page =
        Page::start(&folder, "--size 1280x720 --fps 5 --branches stats --preview 0 --json -");
    let requests = [request_for("/picture.png"), "GET /state HT".into()];
    let stuck: Vec<_> =
        requests.iter().cycle().take(80).map(|request| page.send(request)).collect();
    let first = page.view(0).0["frame"].as_u64();
    eventually(|| page.view(0).0["frame"].as_u64() > first.map(|frame| frame + 8));
    let sockets =
        fs::read_dir(format!("/proc/{}/fd", page.process.id())).unwrap().flatten().filter(|file| {
            fs::read_link(file.path())
                .is_ok_and(|target| target.to_string_lossy().starts_with("socket:"))
        });
    assert!(sockets.count() <= 34);

    page.process.send(Signal::TERM);
    let report = page.process.finish().exits(0).json();
    assert!(
        items(&report["causes"]).iter().all(|cause| cause["cause"] != "slow_consumer"),
        "{report}"
    );
    drop(stuck);
}

#[test]
fn the_report_so_far_and_the_state_say_that_a_source_is_out() {
    let folder = temp_folder();
    let mut command = command(&folder, &format!("{SMALL} --source - --fps 20 --preview 0"));
    let mut process = Process::start(&mut command);
    process.write_input(&clip(0));
    let line = process.wait_for_log("preview   http://127.0.0.1:");
    let port = line.rsplit_once(':').unwrap().1.trim_end_matches('/').parse().unwrap();
    let mut page = Page { process, port, target: String::new() };
    for level in 0..30 {
        page.process.write_input(&clip_frame(level));
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    let status = || page.state()["sources"][0]["status"]["text"].as_str().unwrap().to_owned();
    eventually(|| status().starts_with("The source is out: no frame has come for"));
    let report = String::from_utf8(page.get("/report.html").body).unwrap();
    assert!(report.contains("The run is still going. So far:"), "{report}");
    assert!(report.contains("There was a gap: no frame came from"), "{report}");
}
