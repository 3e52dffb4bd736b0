"""What a site holds: the page, the model, the runtime and a manifest of them."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from qship.runtimes import browser
from web_demo._bundle import bundle_page, bundle_script
from web_demo._folder import FORMAT, MANIFEST, VERSION
from web_demo._runtime import Runtime

if TYPE_CHECKING:
    from web_demo._opponent import Opponent

PAGE = Path(__file__).parent / "_page"
LITERT_LOADER = Path(browser.__file__).with_name("litert.js")  # Fetched only where it is needed.
SCRIPT_FOLDERS = (PAGE,)
MODEL, SERVICE_WORKER = "model.tflite", "service-worker.js"


def _page_files() -> dict[str, bytes]:
    texts = bundle_page(PAGE / "index.html")
    texts |= {name: bundle_script(name, SCRIPT_FOLDERS) for name in ("main.js", "worker.js", SERVICE_WORKER)}
    copies = {path.name: path.read_bytes() for path in (PAGE / "icon.svg", LITERT_LOADER)}
    return {name: text.encode() for name, text in texts.items()} | copies


def file_names(runtime: Runtime) -> list[str]:
    return [MANIFEST, MODEL, *_page_files(), *runtime.files]


def site_files(opponent: "Opponent", runtime: Runtime) -> dict[str, bytes]:
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "model": {
            "url": MODEL,
            "bytes": len(opponent.content),
            "name": opponent.name,
            "precision": opponent.precision,
        },
        "runtime": runtime.manifest,
        "files": file_names(runtime),
        "check": {"games": opponent.games, "expected": [asdict(each) for each in opponent.expected]},
    }
    files = {
        MANIFEST: json.dumps(manifest, indent=1, allow_nan=False).encode(),
        MODEL: opponent.content,
        **_page_files(),
    }
    build = hashlib.sha256(b"".join(files.values())).hexdigest()[:16]
    files[SERVICE_WORKER] = files[SERVICE_WORKER].replace(b'"unbuilt"', f'"{build}"'.encode())
    return files | runtime.files
