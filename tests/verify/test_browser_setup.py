import dataclasses
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import verify
from qship import BadInputError, NotInstalledError
from qship.runtimes.browser import chromium, npm, programs
from qship.runtimes.browser.tab import Tab
from tests.browser_support import browser_for_tests

SMALL = npm.Package(
    "@litertjs/wasm-utils",
    "2.5.3",
    "sha512-4fJiw6tBQnIs+0jH/OQ16nYOiSl8/+zZnn5h2ul8aTKHi05sVqZW580Tmk78pC2kT39A9OYBVdFawteZ/sI1kQ==",
    ("dist/index.js",),
)
needs_npm = pytest.mark.skipif(not shutil.which("npm") and not os.environ.get("CI"), reason="needs npm")
HANG_IN_A_PAGE = """
from qship.runtimes.browser.chromium import shared_browser
browser = shared_browser()
page = browser.new_page()
processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
page.on("console", lambda _: print(*(process["id"] for process in processes), flush=True))
page.evaluate("console.log('hanging'); setTimeout(() => { for (;;); }); new Promise(() => {})")
"""
RUN_A_PROGRAM = """
import time
from qship.runtimes.browser.firefox import FIREFOX
with FIREFOX.running(["sleep", "600"], lambda: True, {}):
    print(flush=True)
    time.sleep(600)
"""


def write_program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\necho no libxul >&2")
    path.chmod(0o755)
    return path


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QSHIP_CACHE", str(tmp_path))
    return tmp_path


@pytest.fixture
def browser():
    yield from browser_for_tests()


@needs_npm
def test_two_fetches_at_once_and_then_none(empty_cache, monkeypatch):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(npm.fetch, [SMALL, SMALL])
    monkeypatch.setenv("PATH", "")
    assert first == second == npm.fetch(SMALL)
    assert [path.name for path in empty_cache.rglob("*") if path.is_file()] == ["index.js"]
    assert "createWasmLib" in (first / "dist/index.js").read_text()


@needs_npm
def test_a_package_with_another_hash_is_not_unpacked(empty_cache):
    with pytest.raises(NotInstalledError, match="pinned hash"):
        npm.fetch(dataclasses.replace(SMALL, integrity=npm.LITERT_JS.integrity))
    assert not list(empty_cache.iterdir())


def test_a_browser_that_nothing_would_run_in_is_refused(tmp_path):
    with pytest.raises(BadInputError, match="No chosen runtime runs in firefox"):
        verify.check(tmp_path / "net.onnx", browser="firefox")


def test_missing_npm_is_explained(empty_cache, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(NotInstalledError, match=r"Install Node\.js"):
        npm.fetch(SMALL)


def test_missing_playwright_is_explained(monkeypatch):
    chromium.shut_down()
    monkeypatch.setitem(sys.modules, "playwright.sync_api", None)
    with pytest.raises(NotInstalledError, match=r"\[browser\]"):
        chromium.shared_browser()


def test_missing_browser_is_explained(tmp_path, monkeypatch):
    pytest.importorskip("playwright")
    chromium.shut_down()
    monkeypatch.setenv("QSHIP_BROWSER", str(tmp_path / "nothing"))
    with pytest.raises(NotInstalledError, match="not a program"):
        chromium.shared_browser()
    monkeypatch.delenv("QSHIP_BROWSER")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(tmp_path))
    with pytest.raises(NotInstalledError, match="No Chromium or Chrome"):
        chromium.shared_browser()


@pytest.mark.parametrize(("engine", "package"), [("firefox", "firefox-esr"), ("webkit", "webkit2gtk-driver")])
def test_another_engine_that_is_missing_or_broken_is_explained(engine, package, tmp_path, monkeypatch):
    pytest.importorskip("selenium")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(programs.Program, "_usual_places", lambda _: [])
    with pytest.raises(NotInstalledError, match=package):
        Tab(engine, {})
    monkeypatch.setenv(f"QSHIP_{engine.upper()}", str(write_program(tmp_path / "broken")))
    with pytest.raises(NotInstalledError, match="does not start: no libxul"):
        Tab(engine, {})


@pytest.mark.parametrize(
    ("platform", "place"),
    [
        ("darwin", "Applications/Google Chrome.app/Contents/MacOS/Google Chrome"),
        ("win32", "Google/Chrome/Application/chrome.exe"),
        ("win32", "Microsoft/Edge/Application/msedge.exe"),
    ],
)
def test_a_browser_is_found_where_its_installer_puts_it(platform, place, tmp_path, monkeypatch):
    monkeypatch.delenv("QSHIP_BROWSER", raising=False)
    for name, value in {"PATH": "", "HOME": str(tmp_path), "LOCALAPPDATA": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(programs, "sys", SimpleNamespace(platform=platform))
    write_program(tmp_path / place)
    assert chromium.CHROMIUM.find().endswith(place)


def test_a_started_program_ends_when_its_owner_is_killed():
    psutil = pytest.importorskip("psutil")
    with subprocess.Popen([sys.executable, "-c", RUN_A_PROGRAM], stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        started = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    _, alive = psutil.wait_procs(started, timeout=5)
    assert started
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.skipif(not shutil.which("ps"), reason="needs ps")
def test_the_browser_ends_when_its_owner_is_killed(browser):
    with subprocess.Popen([sys.executable, "-c", HANG_IN_A_PAGE], stdout=subprocess.PIPE, text=True) as owner:
        ids = ",".join(owner.stdout.readline().split())

        def running():
            states = subprocess.run(["ps", "-o", "stat=", "-p", ids], capture_output=True, text=True).stdout
            return [state for state in states.split() if not state.startswith("Z")]

        before = running()
        owner.kill()
    deadline = time.monotonic() + 60
    while running() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert before
    assert not running()
