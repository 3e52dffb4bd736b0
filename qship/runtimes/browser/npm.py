"""The browser runtimes' npm packages: pinned by version and hash, fetched once into the user's cache."""

import base64
import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from qship import NotInstalledError
from qship.storage.files import cache_folder, write_atomically
from qship.terminal.console import note

FETCH_SECONDS = 600


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    integrity: str  # Of the tarball, as `npm view NAME@VERSION dist.integrity` prints it.
    files: tuple[str, ...]  # The only ones that are unpacked.

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def folder(self) -> Path:
        return cache_folder() / "npm" / str(self).replace("/", "+")


LITERT_JS = Package(
    "@litertjs/core",
    "2.5.3",
    "sha512-PlGmbMOq9WitX7FO0jhbdJw9GthatsyuCQXjTt/wJZo0FLaw48q4tz8IwqgqCIkviYGr9OFDL1kCnN4nzWoyJQ==",
    (
        "dist/index.js",
        "wasm/litert_wasm_internal.js",
        "wasm/litert_wasm_internal.wasm",
        "wasm/litert_wasm_compat_internal.js",
        "wasm/litert_wasm_compat_internal.wasm",
    ),
)
TFJS_TFLITE = Package(
    "@tensorflow/tfjs-tflite",
    "0.0.1-alpha.10",
    "sha512-/qmqsRBTg+XCWgNomJ/gdZIKFMpGiTEAwMhqk/7cOZEp/fTV69GuknOoSQjloYGWasQIDIriQO3bpi6T4PTEnA==",
    (
        "dist/tf-tflite.min.js",
        "wasm/tflite_web_api_cc.js",
        "wasm/tflite_web_api_cc.wasm",
        "wasm/tflite_web_api_cc_simd.js",
        "wasm/tflite_web_api_cc_simd.wasm",
    ),
)
ONNXRUNTIME_WEB = Package(
    "onnxruntime-web",
    "1.31.1",
    "sha512-5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw==",
    ("dist/ort.wasm.bundle.min.mjs", "dist/ort-wasm-simd-threaded.wasm"),
)


def fetch(package: Package) -> Path:
    """The folder that holds the package's files.

    Each file appears whole or not at all, and two processes would write the same bytes, so no lock is needed.
    """
    missing = [name for name in package.files if not (package.folder / name).is_file()]
    if missing:
        with tempfile.TemporaryDirectory(prefix="qship-npm-") as scratch:
            tarball = _download(package, Path(scratch))
            with tarfile.open(tarball) as archive:
                for member in archive:
                    name = member.name.partition("/")[2]
                    if name in missing and (file := archive.extractfile(member)):
                        write_atomically(package.folder / name, file.read())
    return package.folder


def _download(package: Package, scratch: Path) -> Path:
    npm = shutil.which("npm")
    if npm is None:
        raise NotInstalledError(
            f"npm is not installed, and it is needed once to fetch {package}.",
            "Install Node.js, which includes npm.",
        )
    note(f"Fetching {package} with npm (only this once)")
    command = [npm, "pack", str(package), "--ignore-scripts", "--fetch-retries=1", "--loglevel=error"]
    remedy = "Check the network and npm's registry setting, then try again."
    try:
        done = subprocess.run(
            command,
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=FETCH_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NotInstalledError(f"npm could not fetch {package}: {error}", remedy) from None
    tarball = next(scratch.glob("*.tgz"), None)
    if done.returncode or tarball is None:
        reason = " ".join(done.stderr.strip().splitlines()[:2]) or f"exit status {done.returncode}"
        raise NotInstalledError(f"npm could not fetch {package}: {reason}", remedy)
    digest = base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode()
    if f"sha512-{digest}" != package.integrity:
        raise NotInstalledError(
            f"The {package} that npm fetched does not have the pinned hash, so it was not used.",
            "Check npm's registry setting, run `npm cache verify`, then try again.",
        )
    return tarball
