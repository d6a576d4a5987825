//! The HTML page, in a real browser.

use std::path::Path;

use crate::harness::*;

/// Opens `page.html` in Chromium, and returns the document that results.
fn render(folder: &Path) -> String {
    let mut browser = piped(&std::env::var("CHROMIUM").unwrap_or("chromium".into()));
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--enable-logging=stderr",
        "--dump-dom",
    ]);
    // Chromium does not start as root with its sandbox.
    if rustix::process::geteuid().is_root() {
        browser.arg("--no-sandbox");
    }
    browser.arg(format!("--user-data-dir={}/profile", folder.display()));
    browser.arg(format!("file://{}/page.html", folder.display()));
    let Finished { stdout, stderr, .. } = execute(&mut browser).exits(0);
    assert!(!stderr.contains("CONSOLE"), "{stderr}");
    stdout
}

#[test]
#[ignore = "needs Chromium: `make test-browser`"]
fn a_browser_draws_the_page_without_complaint_and_a_name_stays_text() {
    let folder = temp_folder();
    std::fs::write(folder.path().join("<script>alert(1).y4m"), clip(200)).unwrap();
    run_in(
        &folder,
        "run --backend cpu --source <script>alert(1).y4m --unpaced --deadline 1ns --record a.sfr",
    )
    .exits(0);
    run_in(&folder, "report a.sfr --html page.html").exits(0);
    let page = render(folder.path());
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
