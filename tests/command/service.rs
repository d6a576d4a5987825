//! The notifications that `run` sends to systemd. A socket of the test's own stands in for systemd.

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use crate::harness::*;

/// How long a test listens to conclude that no notification is sent. It is many watchdog intervals.
const QUIET_TIME: Duration = Duration::from_millis(300);

struct Systemd(UnixDatagram);

impl Systemd {
    /// Starts a run as a service with a watchdog of 40 ms.
    fn start_service(folder: &Path, arguments: &str) -> (Self, Process) {
        let socket_path = folder.join("notify");
        let socket = UnixDatagram::bind(&socket_path).unwrap();
        let steadyframe = command(folder, &format!("{SMALL} {arguments}"));
        // The watchdog's settings hold only for the process that WATCHDOG_PID names.
        let mut service = shell(folder, r#"WATCHDOG_PID=$$ exec "$0" "$@""#);
        service.arg(steadyframe.get_program()).args(steadyframe.get_args());
        service.env("NOTIFY_SOCKET", socket_path).env("WATCHDOG_USEC", "40000");
        service.stdout(Stdio::null()).stderr(Stdio::null());
        (Self(socket), Process::start(&mut service))
    }

    /// Returns the next notification, or `None` if none comes within `timeout`.
    fn receive(&self, timeout: Duration) -> Option<String> {
        let mut message = [0; 256];
        self.0.set_read_timeout(Some(timeout)).unwrap();
        let length = self.0.recv(&mut message).ok()?;
        Some(String::from_utf8_lossy(&message[..length]).into())
    }
}

#[test]
fn the_watchdog_is_fed_by_frames_and_by_nothing_else() {
    let folder = temp_folder();
    let (systemd, mut service) = Systemd::start_service(folder.path(), "--source -");
    assert_eq!(systemd.receive(QUIET_TIME), None);
    service.write_input(&clip(0));
    assert_eq!(systemd.receive(WAIT_LIMIT).unwrap(), "READY=1\n");

    for frames in ["1 frame", "2 frames"] {
        assert_eq!(systemd.receive(QUIET_TIME), None);
        service.write_input(&clip_frame(0));
        let notification = systemd.receive(WAIT_LIMIT).unwrap();
        let expected = format!("WATCHDOG=1\nSTATUS={frames}, 0 missed");
        assert!(notification.starts_with(&expected), "{notification}");
    }

    drop(service.take_input());
    assert_eq!(systemd.receive(WAIT_LIMIT).unwrap(), "STOPPING=1\n");
    assert!(service.wait().success());
}

#[test]
fn one_source_that_fails_ends_the_service_so_that_it_is_restarted() {
    let folder = temp_folder();
    let sources = "--source - --source synthetic,size=32x32";
    let (systemd, mut service) = Systemd::start_service(folder.path(), sources);
    service.write_input(&[clip(1), b"no marker\n".into()].concat());
    let status = eventually_some(|| {
        // The service would block if its notifications filled the socket.
        systemd.receive(Duration::from_millis(1));
        service.try_wait()
    });
    assert_eq!(status.code(), Some(1));
}
