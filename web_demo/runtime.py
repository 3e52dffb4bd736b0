"""LiteRT.js for a site: copied from the pinned npm package, or linked on a CDN."""

from dataclasses import dataclass
from importlib import metadata
from pathlib import PurePosixPath
from typing import Any

from qship import NotInstalledError
from qship.runtimes.browser.npm import LITERT_JS, fetch

# The version in the folder's name lets browsers keep these large files across rebuilds.
FOLDER = f"litert-{LITERT_JS.version}"
CDN = f"https://cdn.jsdelivr.net/npm/{LITERT_JS}"
# Size and SHA-256, which the page holds each download to. `--cdn` has no package to measure.
PINS = {
    "dist/index.js": (53_482, "e7daccc3a31eef890848a737ccb863ded5f046a6b40c3fdc0556495adeb5d9b3"),
    "wasm/litert_wasm_internal.js": (
        273_035,
        "68efb69f770e3f76aff36a377de629ca496c131b86ac0f0f4b592a1543a898eb",
    ),
    "wasm/litert_wasm_internal.wasm": (
        9_367_934,
        "7280cf4471774867e385e6c3cd53e2b45e2975b80fea338fff4ef359b0865614",
    ),
    "wasm/litert_wasm_compat_internal.js": (
        273_246,
        "4d8f894b7883654fd6e8439730aa41e79ceaab7d19184fc4f1f0b0f1a2a2c8a5",
    ),
    "wasm/litert_wasm_compat_internal.wasm": (
        9_334_181,
        "5255c8ad06eabdbd2522cdebf6b22fc10faf74625c23a49b9e072570cd1fa41c",
    ),
}
# The npm package names its licence and carries no copy. LiteRT's Python package has the same project's.
LICENCE_SOURCES = ("ai-edge-litert", "flatbuffers", "onnx")


@dataclass(frozen=True)
class Runtime:
    files: dict[str, bytes]  # They are keyed by their paths in the site.
    manifest: dict[str, Any]


def runtime_files(*, cdn: bool) -> Runtime:
    files: dict[str, bytes] = {}
    if cdn:
        downloads = {
            name: {"url": f"{CDN}/{name}", "bytes": size, "sha256": digest}
            for name, (size, digest) in PINS.items()
        }
    else:
        try:
            package = fetch(LITERT_JS)
        except NotInstalledError as error:
            remedy = f"{error.remedy} Or add --cdn, and the page will load LiteRT.js from jsDelivr."
            raise NotInstalledError(error.cause, remedy) from None
        # One flat folder, since many .gitignore files would drop one named `dist`.
        urls = {name: f"{FOLDER}/{PurePosixPath(name).name}" for name in LITERT_JS.files}
        files = {url: (package / name).read_bytes() for name, url in urls.items()}
        downloads = {name: {"url": url, "bytes": PINS[name][0]} for name, url in urls.items()}
        files[f"{FOLDER}/LICENSE.txt"] = _licence().encode()
    return Runtime(files, {"name": f"LiteRT.js {LITERT_JS.version}", "files": downloads})


def _licence() -> str:
    heading = f"The other files in this folder are unchanged copies from the npm package {LITERT_JS}\n"
    heading += "(LiteRT.js, by Google), which is under this licence:\n\n"
    for name in LICENCE_SOURCES:
        for file in metadata.files(name) or ():
            if (
                file.name.startswith("LICENSE")
                and "Apache License" in (text := file.read_text("utf-8"))[:200]
            ):
                return heading + text
    raise NotInstalledError(
        "The Apache licence, which must go with LiteRT.js, is missing from the ai-edge-litert package.",
        "Reinstall that package, or add --cdn.",
    )
