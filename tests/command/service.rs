//! What `run` tells systemd, whose part a socket plays.

use std::os::unix::net::UnixDatagram;

use super::*;

fn start(folder: &Path, arguments: &str) -> (Running, impl Fn(u64) -> Option<String> + use<>) {
    let socket = UnixDatagram::bind(folder.join("notify")).unwrap();
    let mut shell = Command::new("sh");
    let inner = command(folder, &format!("{SMALL} {arguments}"));
    shell
        .args(["-c", "WATCHDOG_PID=$$ exec \"$@\"", "sh"])
        .arg(inner.get_program())
        .args(inner.get_args());
    shell.env("NOTIFY_SOCKET", folder.join("notify")).env("WATCHDOG_USEC", "40000");
    let child = shell
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let hear = move |milliseconds| {
        let mut message = [0; 256];
        socket.set_read_timeout(Some(Duration::from_millis(milliseconds))).unwrap();
        socket
            .recv(&mut message)
            .ok()
            .map(|length| String::from_utf8_lossy(&message[..length]).into())
    };
    (Running(child), hear)
}

#[test]
fn the_watchdog_is_fed_by_frames_and_by_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let (mut run, hear) = start(folder.path(), "--source -");
    let mut pipe = run.0.stdin.take().unwrap();
    assert_eq!(hear(200), None);
    pipe.write_all(&clip(0)).unwrap();
    assert_eq!(hear(60_000).unwrap(), "READY=1\n");
    for frames in 1..=2 {
        assert_eq!(hear(300), None);
        pipe.write_all(&clip(1)[clip(0).len()..]).unwrap();
        assert!(
            hear(60_000)
                .unwrap()
                .starts_with(&format!("WATCHDOG=1\nSTATUS={frames} frames, 0 missed"))
        );
    }
    drop(pipe);
    assert_eq!(hear(60_000).unwrap(), "STOPPING=1\n");
    assert!(run.0.wait().unwrap().success());
}

#[test]
fn one_source_that_fails_ends_the_service_so_that_it_is_restarted() {
    let folder = tempfile::tempdir().unwrap();
    let (mut run, hear) = start(folder.path(), "--source - --source synthetic,size=32x32");
    run.0.stdin.as_ref().unwrap().write_all(&[clip(1), b"no marker\n".into()].concat()).unwrap();
    let status = eventually(|| {
        hear(1);
        run.0.try_wait().unwrap()
    });
    assert_eq!(status.code(), Some(1));
}
