import os
import shutil
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from connectionmind.serving.access import Tokens
from connectionmind.serving.app import create_app
from connectionmind.serving.server import listen


@contextmanager
def running(app):
    with listen("127.0.0.1", 0, Tokens()) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def serve():
    """`with serve(app) as url:` runs an ASGI app on a loopback port."""
    return running


@pytest.fixture(scope="session")
def url(model):
    with running(create_app(model)) as address:
        yield address


@pytest.fixture
def client(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as session:
        yield session


@pytest.fixture
def own_client(own_model):
    """For a model that the test may change."""
    with (
        running(create_app(own_model)) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as session,
    ):
        yield session


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    """Fails the test on any script error, and on any request that leaves loopback."""
    page, faults = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on(
        "request",
        lambda r: (
            r.url.startswith(("http://127.0.0.1", "file:", "blob:http://127.0.0.1"))
            or faults.append(r.url)
        ),
    )
    yield page
    page.close()
    assert faults == []
