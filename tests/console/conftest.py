import shutil
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from flawline import FlawlineError
from flawline.v1.frames_pb2 import Frame
from flawline_services.backends import open_backends
from flawline_services.console import running_console
from flawline_services.console.wording import part_url
from flawline_services.names import identity
from flawline_services.plant import load_plant
from flawline_services.setups import LiveSetups
from flawline_services.stages import Stages
from flawline_services.worker import LineWorker
from tests.servers import skipping_if_unavailable

_OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_OFFLINE += ["--disable-component-update", "--disable-sync"]
_PATIENCE_MS = 90_000

PLANT = """\
products:
  flange: {{model: {model}, specification: {{classes: {{{classes}}}}}}}
lines:
  - {{name: a, product: flange, cameras: [{{name: top}}]}}
  - {{name: b, product: flange, cameras: [{{name: top}}, {{name: side}}], parts: {{find: id}}}}
"""


@pytest.fixture
def open_console(tmp_path, model_path):
    """A console, and `inspect` to put parts through a line beside it."""

    @contextmanager
    def opened(extra="", classes="", model=model_path, **client):
        (tmp_path / "plant.yaml").write_text(PLANT.format(model=model, classes=classes) + extra)
        plant = load_plant(tmp_path / "plant.yaml")
        with open_backends(plant) as backends, running_console(plant, backends) as url:
            stages = Stages.in_process(plant, backends.store)

            def inspect(serial, *images, line="a", **fields):
                frames = [
                    Frame(frame_id=identity(serial, image, camera), line=line, camera=camera, part_id=serial, **fields)
                    for image, camera in zip(images, ("top", "side"), strict=False)
                ]
                for frame, image in zip(frames, images, strict=True):
                    frame.image = image
                    frame.captured_at.GetCurrentTime()
                LineWorker(plant.line(line), stages, LiveSetups(plant, stages, backends), backends).commit(frames)
                return backends.index.result_of_frame(frames[0].frame_id)

            with httpx.Client(base_url=url, headers={"origin": url}, timeout=90, trust_env=False, **client) as http:
                yield SimpleNamespace(
                    plant=plant, backends=backends, url=url, http=http, inspect=inspect, of=lambda r: url + part_url(r)
                )

    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(opened(*arguments, **options))


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session, since Playwright keeps an event loop running on the main thread."""
    with skipping_if_unavailable():
        if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
            raise FlawlineError("chromium is not on the PATH")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)


@pytest.fixture
def page(browser):
    """Fails the test if a script fails, or if a page breaks its content security policy or asks another host."""
    faults = []
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(_PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []
