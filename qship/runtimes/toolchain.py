"""Running C compilers. What they make is cached by its sources, since a gate and a self-test both need it."""

import contextlib
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from qship.errors import CheckFailedError, NotInstalledError, missing_extra
from qship.files import cache_folder, write_atomically

OUTPUT = "built"  # What the last command of a build must write.
_CACHED_BUILDS = 32


def zig() -> Path:
    """The program of the ziglang wheel, which holds clang, its linkers and C headers."""
    spec = importlib.util.find_spec("ziglang")
    if not (spec and spec.origin):
        raise missing_extra("The C compiler of the ziglang package", "compile")
    return Path(spec.origin).with_name("zig.exe" if os.name == "nt" else "zig")


def zig_clang(target: str, headers: str) -> list[str]:
    """Clang with musl's declarations and no library, which is much quicker than `zig cc` on first use."""
    library = zig().parent / "lib"
    folders = (library / "include", *(library / "libc/include" / name for name in (headers, "generic-musl")))
    return [str(zig()), "clang", f"--target={target}", "-nostdinc", *(f"-isystem{each}" for each in folders)]


def host_compiler() -> list[str]:
    """`CC`, the machine's own compiler, or zig's."""
    named = shlex.split(os.environ.get("CC", ""))
    if found := next(filter(None, map(shutil.which, named[:1] or ("cc", "gcc", "clang"))), None):
        return [found, *named[1:]]
    try:
        return [str(zig()), "cc", "-fno-sanitize=undefined"]
    except NotInstalledError as error:
        raise NotInstalledError(
            "No C compiler is installed.", f"Install gcc or clang. Or: {error.remedy}"
        ) from None


def version_of(compiler: Sequence[str]) -> str:
    answer = subprocess.run([*compiler, "--version"], capture_output=True, text=True, check=False)
    return answer.stdout.partition("\n")[0]


def build(files: Mapping[str, bytes], *commands: Sequence[str]) -> bytes:
    """Run the commands in a folder that holds the files."""
    programs = [(*command, os.stat(command[0]).st_mtime_ns) for command in commands]  # noqa: PTH116
    digests = {name: hashlib.sha256(content).digest() for name, content in files.items()}
    cached = cache_folder() / "compiled" / hashlib.sha256(repr((programs, digests)).encode()).hexdigest()
    with contextlib.suppress(OSError):
        return cached.read_bytes()
    with tempfile.TemporaryDirectory(prefix="qship-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        for command in commands:
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
            )
            if done.returncode:
                lines = [line[:200] for line in done.stderr.splitlines()]
                first = next(
                    (line for line in lines if "error" in line.lower() or "undefined" in line),
                    "".join(lines[:1]),
                )
                raise CheckFailedError(f"{Path(command[0]).name} cannot build it: {first}")
        result = Path(folder, OUTPUT).read_bytes()
    _remember(cached, result)
    return result


def _remember(path: Path, content: bytes) -> None:
    """A cache that cannot be written only costs time."""
    with contextlib.suppress(Exception):
        write_atomically(path, content)
        for old in sorted(path.parent.iterdir(), key=lambda each: -each.stat().st_mtime)[_CACHED_BUILDS:]:
            old.unlink()
