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
MODEL, ENGINE, SERVICE_WORKER = "model.tflite", "engine.wasm", "service-worker.js"


def script_folders() -> tuple[Path, ...]:
    from export.backends.wasm import LOADER  # Too slow to import for --help.

    return PAGE, LOADER.parent


def _page_files() -> dict[str, bytes]:
    texts = bundle_page(PAGE / "index.html")
    texts |= {
        name: bundle_script(name, script_folders()) for name in ("main.js", "worker.js", SERVICE_WORKER)
    }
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
            "url": MODEL,
            "bytes": len(opponent.content),
            "name": opponent.name,
            "precision": opponent.precision,
        },
        "engine": {"url": ENGINE, "bytes": len(compiled)} if compiled else None,
        "runtime": litert.manifest if litert else None,
        "files": file_names(litert) + ([ENGINE] if compiled else []),
        "check": {"games": opponent.games, "expected": [asdict(each) for each in opponent.expected]},
    }
    files = {
        MANIFEST: json.dumps(manifest, allow_nan=False).encode(),
        MODEL: opponent.content,
        **({ENGINE: compiled} if compiled else {}),
        **_page_files(),
    }
    build = hashlib.sha256(b"".join(files.values())).hexdigest()[:16]
    files[SERVICE_WORKER] = files[SERVICE_WORKER].replace(b'"unbuilt"', f'"{build}"'.encode())
    return files | (litert.files if litert else {})
