"""What a site holds: the page, the model, the runtime and a manifest of them."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from qship.runtimes import browser
from web_demo._folder import FORMAT, MANIFEST, VERSION
from web_demo._runtime import Runtime

if TYPE_CHECKING:
    from web_demo._opponent import Opponent

PAGE = Path(__file__).parent / "_page"
LOADER = Path(browser.__file__).with_name("litert.js")
MODEL, SERVICE_WORKER = "model.tflite", "service-worker.js"


def _page_sources() -> list[Path]:
    return [
        *sorted(path for path in PAGE.iterdir() if path.suffix in (".html", ".css", ".js", ".svg")),
        LOADER,
    ]


def file_names(runtime: Runtime) -> list[str]:
    return [MANIFEST, MODEL, *(path.name for path in _page_sources()), *runtime.files]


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
        **{path.name: path.read_bytes() for path in _page_sources()},
    }
    build = hashlib.sha256(b"".join(files.values())).hexdigest()[:16]
    files[SERVICE_WORKER] = files[SERVICE_WORKER].replace(b'"unbuilt"', f'"{build}"'.encode())
    return files | runtime.files
