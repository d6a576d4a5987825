//! The HTML page, in a real browser.

use super::*;

/// What Chromium has made of the page.
fn as_rendered(folder: &Path) -> String {
    let browser = std::env::var("CHROMIUM").unwrap_or("chromium".into());
    let mut command = Command::new(browser);
    command.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    command.args([
        "--disable-component-update",
        "--disable-sync",
        "--enable-logging=stderr",
        "--dump-dom",
    ]);
    // Chromium does not start as root with its sandbox.
    let is_root = std::os::unix::fs::MetadataExt::uid(&folder.metadata().unwrap()) == 0;
    command
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}/profile", folder.display()));
    let output = command
        .arg(format!("file://{}/page.html", folder.display()))
        .output()
        .expect("cannot start Chromium");
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !log.contains("CONSOLE"), "{log}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs Chromium: `make test-browser`"]
fn a_browser_draws_the_page_without_complaint_and_a_name_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("<script>alert(1).y4m"), clip(200)).unwrap();
    run_in(
        &folder,
        "run --backend cpu --source <script>alert(1).y4m --unpaced --deadline 1ns --record a.sfr",
    )
    .exits(0);
    run_in(&folder, "report a.sfr --html page.html").exits(0);
    let page = as_rendered(folder.path());
    assert!(!page.contains("<script") && page.contains("&lt;script&gt;alert(1).y4m"));

    let parts = [
        "<h1 class=\"bad\">200 of 200 frames missed",
        "Latency over time",
        "<circle",
        "The tail",
        "class=\"curve\"",
        "Causes, by",
        "The timeline of frame",
    ];
    assert!(parts.map(|part| page.find(part).expect(part)).is_sorted());
}
