"""What a site holds: the page, the model, its engines and a manifest of them."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from qship.runtimes import browser
from web_demo.bundle import bundle_page, bundle_script
from web_demo.engine import Engines
from web_demo.folder import FORMAT, MANIFEST, VERSION
from web_demo.runtime import Runtime

if TYPE_CHECKING:
    from web_demo.opponent import Opponent

PAGE = Path(__file__).parent / "page"
LITERT_LOADER = Path(browser.__file__).with_name("litert.js")  # Fetched only where it is needed.
MODEL, ENGINE = "model.tflite", "engine.wasm"
# The build's hash takes this word's place. Each file of code ends with it, so that the service worker can
# tell one that is cut short or of another build. A checksum would not survive a minifying host, or an edit.
UNBUILT = "unbuilt"
STAMPS = {
    "page.css": f':root {{ --stamp: "qship-{UNBUILT}"; }}\n',
    "main.js": f'self.stamp = "qship-{UNBUILT}";\n',
    "worker.js": f'self.stamp = "qship-{UNBUILT}";\n',
}


def script_folders() -> tuple[Path, ...]:
    from export.backends.wasm import LOADER  # Too slow to import for --help.

    return PAGE, LOADER.parent, LITERT_LOADER.parent


def _page_files() -> dict[str, bytes]:
    texts = bundle_page(PAGE / "index.html")
    for name in ("main.js", "worker.js", "service-worker.js"):
        texts[name] = bundle_script(name, script_folders())
    for name, stamp in STAMPS.items():
        texts[name] += stamp
    copies = {path.name: path.read_bytes() for path in (PAGE / "icon.svg", LITERT_LOADER)}
    return {name: text.encode() for name, text in texts.items()} | copies


def file_names(litert: Runtime | None) -> list[str]:
    """Name the files that a site has whatever its model."""
    return [MANIFEST, MODEL, *_page_files(), *(litert.files if litert else ())]


def site_files(opponent: "Opponent", engines: Engines) -> dict[str, bytes]:
    compiled, litert = engines.compiled, engines.litert
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "model": {
            **_download(MODEL, opponent.content),
            "name": opponent.name,
            "precision": opponent.precision,
        },
        "engine": _download(ENGINE, compiled) if compiled else None,
        "runtime": litert.manifest if litert else None,
        "files": file_names(litert) + ([ENGINE] if compiled else []),
        "check": {"games": opponent.games, "expected": [asdict(each) for each in opponent.expected]},
    }
    page = _page_files()
    build = hashlib.sha256(b"".join([json.dumps(manifest).encode(), *page.values()])).hexdigest()[:16]
    return {
        MANIFEST: json.dumps(manifest | {"build": build}, allow_nan=False).encode(),
        MODEL: opponent.content,
        **({ENGINE: compiled} if compiled else {}),
        **{name: content.replace(UNBUILT.encode(), build.encode()) for name, content in page.items()},
        **(litert.files if litert else {}),
    }


def _download(name: str, content: bytes) -> dict[str, str | int]:
    return {"url": name, "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
