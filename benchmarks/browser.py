"""Starts `eaformer app`, and uses its page in headless Chromium. The app's tests do so through this too."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

EAFORMER = [sys.executable, "-c", "from eaformer_arch.cli.eaformer import main; main()"]
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def launch_app(
    *arguments: str, setup_code: str = "", **settings: Any
) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """The app's process and its URL. `setup_code` runs in that process first. `settings` go to Popen."""
    command = [*EAFORMER[:-1], f"{setup_code}\n{EAFORMER[-1]}", "app", "--port", "0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **settings) as process:
        try:
            assert process.stdout
            url = re.search(r"http://\S+", process.stdout.readline())
            assert url, "the app did not start"
            yield process, url[0]
        finally:
            process.terminate()


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


class PageDriver:
    """One tab. Each step waits for its outcome, for up to `timeout_seconds`."""

    def __init__(self, page: Page, url: str, timeout_seconds: float = 120) -> None:
        self.page, self.timeout = page, 1000 * timeout_seconds
        page.set_default_timeout(self.timeout)
        page.goto(url)
        self.get_button("Add photos").wait_for()

    def upload_files(self, *images: Path) -> None:
        self.page.locator("#file-input").set_input_files(images)
        self.wait_until_idle()

    def get_button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def press_button(self, name: str) -> None:
        self.get_button(name).click()

    def choose_models(self, *models: str) -> None:
        for index, model in enumerate(models):
            if not self.page.locator(f"#model-{index}").count():
                self.press_button("Add a model")
            self.page.locator(f"#model-{index}").select_option(model)

    def wait_until_idle(self) -> str:
        """Return the status line once no upload, job or export is running."""
        expect(self.page.locator("#progress")).to_be_hidden(timeout=self.timeout)
        return self.page.locator("#status").text_content() or ""

    def run_job(self, button: str = "Restore") -> str:
        self.press_button(button)
        return self.wait_until_idle()

    def download_file(self, button: str = "Download") -> tuple[str, bytes]:
        """Return the name and content of the file that `button` downloads."""
        with self.page.expect_download() as started:
            self.press_button(button)
        return started.value.suggested_filename, started.value.path().read_bytes()
