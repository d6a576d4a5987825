"""Drives the live page in Chromium, at a desktop's width and at a phone's.

`make test-browser` runs it. If SCREENSHOTS names a folder, each state of the page is saved there.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

COMMAND = os.environ["STEADYFRAME"]
LIMIT = 60
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
RUN = ["run", "--backend=cpu", "--size=320x180", "--fps=20", "--tensor-size=64x64"]
MARKUP = "<img src=x onerror=alert(1)>"

# Returns the picture's pixels as the browser has decoded them.
PIXELS = """picture => {
    const canvas = document.createElement("canvas");
    canvas.getContext("2d").drawImage(picture, 0, 0);
    return canvas.toDataURL();
}"""

expect.set_options(timeout=LIMIT * 1000)


class LivePage(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        playwright = cls.enterClassContext(sync_playwright())
        path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        cls.browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        cls.addClassCleanup(cls.browser.close)

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *command):
        """Starts a process that prints the page's address, and returns both."""
        log = self.folder / "log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, "STATE_DIRECTORY": str(self.folder)},
            )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        self.eventually(lambda: "http://" in log.read_text() or process.poll() is not None)
        address = re.search(r"http://[^:]+:(\d+)(\S*)", log.read_text())
        self.assertTrue(address, log.read_text())
        return process, address[1], f"http://127.0.0.1:{address[1]}{address[2]}"

    def start_python(self, script):
        return self.start(sys.executable, "-u", "-c", textwrap.dedent(script))

    def open(self, url, device):
        """Opens the page. The test fails if a script of it does, or if it asks another host."""
        context = self.browser.new_context(**device)
        page = context.new_page()
        faults = []
        origin = url[: url.index("/", len("http://"))]

        def on_request(request):
            if not request.url.startswith((origin, "blob:", "data:")):
                faults.append(request.url)

        def on_console(message):
            if not message.text.startswith("Failed to load resource"):
                faults.append(message.text)

        page.on("request", on_request)
        page.on("console", on_console)
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        self.addCleanup(lambda: self.assertEqual(faults, []))
        self.addCleanup(context.close)
        page.goto(url)
        expect(page.locator("#banner")).to_have_text("The run is going.")
        return page

    def eventually(self, condition):
        give_up_at = time.monotonic() + LIMIT
        while not condition():
            self.assertLess(time.monotonic(), give_up_at, "it never happened")
            time.sleep(0.05)

    def check_layout(self, page, name):
        width = page.viewport_size["width"]
        self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), width)
        if "SCREENSHOTS" in os.environ:
            path = Path(os.environ["SCREENSHOTS"], f"{name}-{width}.png")
            page.screenshot(path=path, full_page=True)

    def check_that_picture_changes(self, page):
        picture = page.locator(".picture")
        expect(picture).to_be_visible()
        seen = set()
        self.eventually(lambda: seen.add(picture.evaluate(PIXELS)) or len(seen) >= 4)

    def tab_to(self, page, target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        self.fail(f"the keyboard does not reach {target}")

    def check_a_stall_and_two_restarts(self, device, address):
        process, port, url = self.start(COMMAND, *RUN, f"--preview={address}:0")
        page = self.open(url, device)
        self.check_that_picture_changes(page)
        expect(page.locator(".overlay .regions text")).to_have_text("tensor")
        expect(page.locator(".corners")).to_have_attribute("d", re.compile("^M"))
        expect(page.locator(".sharpness")).to_have_text(re.compile(r"^[1-9]\d*\.\d$"))
        expect(page.locator(".plan")).to_contain_text("synthetic: 320x180")
        expect(page.locator("#board")).to_contain_text("GPU clock")

        process.send_signal(signal.SIGSTOP)
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        incident = page.locator("details", has_text="SIGSTOP").first
        summary = incident.locator("summary")
        expect(summary).to_have_text(re.compile(r"^\d\d:\d\d:\d\d \d+ missed preempted"))
        expect(incident.locator(".timeline")).to_be_hidden()
        self.tab_to(page, summary)
        page.keyboard.press("Enter")
        expect(incident.locator(".timeline .blamed")).to_be_visible()
        expect(incident).to_contain_text("the whole process was stopped")
        expect(page.locator(".chart .missed")).to_have_attribute("d", re.compile("^M"))
        self.check_that_picture_changes(page)
        expect(summary).to_be_focused()
        self.check_layout(page, "stall")

        process.terminate()
        expect(page.locator("#banner")).to_contain_text(re.compile(r"ended at .* frames missed"))
        self.assertEqual(process.wait(LIMIT), 0)
        self.check_layout(page, "ended")
        process, _, _ = self.start(COMMAND, *RUN, f"--preview={address}:{port}")
        expect(page.locator("#banner")).to_contain_text("It is a new run")
        expect(page.locator("details", has_text="the whole process was stopped")).to_have_count(0)
        self.check_that_picture_changes(page)

        process.kill()
        expect(page.locator("#banner")).to_contain_text("No answer from the run since")
        expect(page.get_by_role("button", name="Download the report")).to_be_disabled()
        self.check_layout(page, "killed")
        self.start(COMMAND, *RUN, f"--preview={address}:{port}")
        expect(page.locator("#banner")).to_contain_text("It is a new run")
        self.check_that_picture_changes(page)

    def test_on_a_desktop_the_picture_moves_a_stall_is_explained_and_restarts_are_survived(self):
        self.check_a_stall_and_two_restarts(DESKTOP, "127.0.0.1")

    def test_on_a_phone_all_that_holds_too_with_a_token(self):
        self.check_a_stall_and_two_restarts(PHONE, "0.0.0.0")

    def test_the_keyboard_hides_an_overlay_and_downloads_the_picture_and_the_report(self):
        _, _, url = self.start(COMMAND, *RUN, "--preview=0")
        page = self.open(url, DESKTOP)
        expect(page.locator(".corners")).to_be_visible()
        self.tab_to(page, page.get_by_label("Corners"))
        page.keyboard.press("Space")
        expect(page.locator(".corners")).to_be_hidden()

        def download(name):
            self.tab_to(page, page.get_by_role("button", name=name))
            with page.expect_download() as started:
                page.keyboard.press("Enter")
            return started.value

        picture = download("Download the picture")
        self.assertRegex(picture.suggested_filename, r"^source-0-frame-\d+\.png$")
        with Image.open(picture.path()) as image:
            self.assertEqual(image.size, (320, 180))
        report = Path(download("Download the report").path()).read_text()
        self.assertIn("The run is still going. So far:", report)

    def test_pythons_boxes_lie_on_the_picture_names_stay_text_and_an_outage_is_said(self):
        process, _, url = self.start_python(f"""
            import select, sys, time, numpy as np, steadyframe
            run = steadyframe.Pipeline(
                source="fed", format="grey", size=(320, 160), fps=20, backend="cpu",
                tensor_size=(64, 64), end_to_end_deadline="500ms", preview=0)
            print(run.preview_url)
            for number in range(10**9):
                while select.select([sys.stdin], [], [], 0.05)[0]:
                    sys.stdin.readline()
                    sys.stdin.readline()
                run.feed(np.full((160, 320), number % 200, np.uint8))
                with next(run) as frame, frame.span({json.dumps(MARKUP)}):
                    run.annotate(frame, [[16, 24, 32, 40]], [{json.dumps(MARKUP)}], tensor="tensor")
                    time.sleep(0.7 if number == 40 else 0)
        """)
        page = self.open(url, DESKTOP)
        expect(page.locator(".boxes text")).to_have_text(MARKUP)
        edges = """panel => [".picture", ".boxes rect"].map(
            selector => panel.querySelector(selector).getBoundingClientRect().toJSON())"""
        picture, box = page.locator(".source").evaluate(edges)
        for axis, length in (("x", "width"), ("y", "height")):
            self.assertAlmostEqual((box[axis] - picture[axis]) / picture[length], 0.25, delta=0.01)
        self.assertAlmostEqual(box["height"] / picture["height"], 0.5, delta=0.02)

        late_loan = page.locator("details", has_text=f"end to end, {MARKUP} took").first
        late_loan.locator("summary").click()
        expect(late_loan.locator(".row.bad")).to_contain_text(MARKUP)
        expect(page.locator("img")).to_have_count(1)
        self.check_layout(page, "boxes")

        os.write(process.stdin.fileno(), b"pause\n")
        expect(page.locator(".source-status")).to_contain_text("is out: no frame has come for")
        expect(page.locator(".boxes rect")).to_have_count(0)
        self.check_layout(page, "out")
        os.write(process.stdin.fileno(), b"go on\n")
        expect(page.locator(".source-status")).to_be_hidden()

    def test_a_monitor_has_the_page_without_a_picture(self):
        _, _, url = self.start_python(f"""
            import time, steadyframe
            monitor = steadyframe.Monitor(name={json.dumps(MARKUP)}, deadline="300ms", preview=0)
            print(monitor.preview_url)
            for number in range(10**9):
                with monitor.frame() as frame, frame.span("planning"):
                    time.sleep(0.5 if number == 60 else 0.02)
        """)
        page = self.open(url, PHONE)
        expect(page.locator(".name")).to_have_text(MARKUP)
        incident = page.locator("details", has_text="1 missed").first
        incident.locator("summary").tap()
        expect(incident.locator(".row.bad")).to_contain_text("planning")
        expect(page.locator(".camera")).to_be_hidden()
        expect(page.locator(".no-picture")).to_be_hidden()
        self.check_layout(page, "monitor")


if __name__ == "__main__":
    unittest.main(verbosity=2)
