//! A folder's budget: what it deletes, and what it leaves alone.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::base::time::SECOND;
use crate::base::wall_clock::ClockReading;
use crate::recording::disk::Block;
use crate::recording::framing::preamble;
use crate::recording::retention::{Budget, Retention};
use crate::recording::store::Store;
use crate::sys::io::DiskSpace;

const DAY: Duration = Duration::from_secs(86_400);
const KIB: u64 = 1024;

fn own_name(sequence: u64) -> String {
    format!("{sequence:06}-20270101T031000Z.sfr")
}

fn write_recording(path: &Path, bytes: u64, modified: SystemTime) {
    fs::write(path, preamble()).unwrap();
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(bytes).unwrap();
    file.set_modified(modified).unwrap();
}

fn names_in(folder: &Path) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| name(entry).unwrap()).collect();
    names.sort();
    names
}

fn sequences_in(folder: &Path) -> Vec<u64> {
    names_in(folder).iter().filter_map(|name| name.get(..6)?.parse().ok()).collect()
}

fn bytes_in(folder: &Path) -> u64 {
    let length = |name: &String| folder.join(name).metadata().unwrap().len();
    names_in(folder).iter().map(|name| length(name).next_multiple_of(4 * KIB)).sum()
}

/// Writes a part of 100 KiB, and calls `check` after each block. Returns how many blocks failed.
fn write_part(store: &mut Store, check: impl Fn()) -> usize {
    store.write(Block { is_header: true, ..Block::new(preamble()) }, || {}).unwrap();
    let mut write_block = || {
        let result = store.write(Block::new(vec![1; 10 * KIB as usize]), || {});
        check();
        result
    };
    (0..10).filter(|_| write_block().is_err()).count()
}

#[test]
fn the_folder_never_exceeds_its_bytes_and_keeps_its_newest_files() {
    let folder = tempfile::tempdir().unwrap();
    let budget = Budget { bytes: Some(450 * KIB), age: None };
    for _run in 0..3 {
        let mut store = Store::of_parts(folder.path(), budget, None);
        for _ in 0..3 {
            assert_eq!(write_part(&mut store, || assert!(bytes_in(folder.path()) <= 450 * KIB)), 0);
        }
    }
    assert_eq!(sequences_in(folder.path()), [6, 7, 8, 9]);
}

#[test]
fn other_peoples_files_are_neither_deleted_nor_counted() {
    let folder = tempfile::tempdir().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let long_ago = SystemTime::now() - 30 * DAY;
    for name in ["keep.sfr", "1798772400000-77.sfr", "000001-20270101T031000Z.copy.sfr"] {
        write_recording(&path(name), 900 * KIB, long_ago);
    }
    fs::write(path(&own_name(2)), "somebody's notes").unwrap();
    fs::create_dir(path(&own_name(3))).unwrap();
    write_recording(&elsewhere.path().join("target"), KIB, long_ago);
    std::os::unix::fs::symlink(elsewhere.path().join("target"), path(&own_name(4))).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, path(&own_name(5)), rustix::fs::Mode::RUSR).unwrap();
    write_recording(&path(&own_name(6)), KIB, long_ago);
    let other_run = File::open(path(&own_name(6))).unwrap();
    other_run.lock().unwrap();
    // Only root can give a file to another user.
    if rustix::process::geteuid().is_root() {
        write_recording(&path(&own_name(7)), KIB, long_ago);
        std::os::unix::fs::chown(path(&own_name(7)), Some(1), None).unwrap();
    }
    let foreign = names_in(folder.path());

    // These two are what a kill and a power cut leave.
    fs::write(path(&own_name(8)), "").unwrap();
    fs::write(path(&own_name(9)), [0; 100]).unwrap();
    let budget = Budget { bytes: Some(250 * KIB), age: Some(DAY) };
    let mut store = Store::of_parts(folder.path(), budget, None);
    for _ in 0..4 {
        assert_eq!(write_part(&mut store, || {}), 0);
    }
    let (kept, own): (Vec<_>, Vec<_>) =
        names_in(folder.path()).into_iter().partition(|name| foreign.contains(name));
    assert_eq!(kept, foreign);
    assert_eq!(Vec::from_iter(own.iter().map(|name| &name[..6])), ["000012", "000013"]);
}

#[test]
fn a_file_from_a_wrong_clock_expires_with_the_next_that_had_a_right_one() {
    let folder = tempfile::tempdir().unwrap();
    let now = SystemTime::now();
    let unset = SystemTime::UNIX_EPOCH + DAY;
    let times = [unset, now + 99 * DAY, now - 8 * DAY, unset, now - 400 * DAY, now - DAY, unset];
    for (modified, sequence) in times.into_iter().zip(1..) {
        write_recording(&folder.path().join(own_name(sequence)), KIB, modified);
    }
    let mut retention = Retention::new(folder.path(), Budget { bytes: None, age: Some(7 * DAY) });
    retention.make_room(None, 0, ClockReading::now()).unwrap();
    assert_eq!(sequences_in(folder.path()), [4, 5, 6, 7]);
}

#[test]
fn a_step_of_the_clock_does_not_age_the_files_of_this_boot() {
    let folder = tempfile::tempdir().unwrap();
    let hour = DAY / 24;
    let stale_boot = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    write_recording(&folder.path().join(own_name(1)), KIB, stale_boot - hour);
    write_recording(&folder.path().join(own_name(2)), KIB, stale_boot + hour);
    let clocks = |booted: i64| ClockReading {
        at: 7200 * SECOND,
        unix_offset: booted * SECOND as i64,
        suspended: 0,
    };
    let mut retention = Retention::new(folder.path(), Budget { bytes: None, age: Some(7 * DAY) });
    retention.make_room(None, 0, clocks(1_700_000_000)).unwrap();
    assert_eq!(sequences_in(folder.path()), [1, 2]);
    retention.make_room(None, 0, clocks(1_800_000_000)).unwrap();
    assert_eq!(sequences_in(folder.path()), [2]);
}

/// A disk of 2000 KiB, of which a twentieth is the reserve. It holds only the folder.
fn small_disk(folder: &Path) -> Option<DiskSpace> {
    Some(DiskSpace { free: (2000 * KIB).saturating_sub(bytes_in(folder)), total: 2000 * KIB })
}

#[test]
fn a_disk_that_fills_up_keeps_its_reserve_and_costs_no_more_history_than_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let free = || small_disk(folder.path()).unwrap().free;
    let fill = |bytes| File::create(folder.path().join("log")).unwrap().set_len(bytes).unwrap();
    let mut store =
        Store::of_parts(folder.path(), Budget { bytes: Some(u64::MAX), age: None }, None);
    store.retention.as_mut().unwrap().disk_space = small_disk;
    fill(1000 * KIB);
    for _ in 0..12 {
        assert_eq!(write_part(&mut store, || assert!(free() >= 100 * KIB, "{}", free())), 0);
    }
    assert_eq!(sequences_in(folder.path()), Vec::from_iter(5..=12));

    fill(1000 * KIB + free());
    assert_eq!(write_part(&mut store, || {}), 0);
    assert_eq!(sequences_in(folder.path()), Vec::from_iter(6..=13));

    // This writer takes whatever is freed, so it gets no more than one file for each part.
    fill(5000 * KIB);
    for oldest in [8, 9] {
        assert_eq!(write_part(&mut store, || {}), 10);
        assert_eq!(sequences_in(folder.path()), Vec::from_iter(oldest..=13));
    }

    fill(0);
    assert_eq!(write_part(&mut store, || {}), 0);
    assert_eq!(sequences_in(folder.path()), Vec::from_iter(9..=14));
}

#[test]
fn a_crash_loop_within_the_reserve_costs_no_more_history_than_it_writes() {
    let folder = tempfile::tempdir().unwrap();
    for sequence in 1..=19 {
        write_recording(&folder.path().join(own_name(sequence)), 100 * KIB, SystemTime::now());
    }
    fs::write(folder.path().join("log"), [0; 4096]).unwrap();
    for _start in 0..10 {
        let budget = Budget { bytes: Some(u64::MAX), age: None };
        let mut store = Store::of_parts(folder.path(), budget, None);
        store.retention.as_mut().unwrap().disk_space = small_disk;
        store.write(Block { is_header: true, ..Block::new(preamble()) }, || {}).unwrap();
        store.write(Block::new(vec![1; 1000]), || {}).unwrap();
    }
    assert_eq!(sequences_in(folder.path()), Vec::from_iter(1..=29));
}
