"""Running C compilers. What they make is cached by its sources, since a gate and a self-test both need it."""

import contextlib
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from qship.errors import (
    BadInputError,
    CheckFailedError,
    NotInstalledError,
    OutOfResourcesError,
    missing_extra,
    naming_shortages,
    out_of_memory,
    out_of_space,
)
from qship.storage.files import cache_folder, write_atomically

OUTPUT = "built.out"  # What the last command of a build must write. MinGW adds .exe to a bare name.
_CACHED_BUILDS = 32
_TRIVIAL = b"#include <math.h>\n#include <stdint.h>\n#include <string.h>\nint main(void) { return 0; }\n"
# How gcc, clang, zig, their linkers and Node.js say it.
_NO_SPACE = re.compile(
    r"no space left on device|NoSpaceLeft|disk ?quota( exceeded)?|file too (large|big)|FileTooBig"
    r"|file size limit exceeded|not enough space on the disk",
    re.IGNORECASE,
)
_NO_MEMORY = re.compile(
    r"out ?of ?(heap )?memory|memory exhausted|cannot allocate|bad_alloc|allocation failed"
    r"|failed to map segment",
    re.IGNORECASE,
)
_KILLED = (-9, -15, 128 + 9, 128 + 15)  # By SIGKILL or SIGTERM, as Python and a shell report it.
_KILLED_CHILD = re.compile(r"\b(Killed|Terminated)\b")
_QUOTED_SOURCE = re.compile(r"\s*\d*\s\|")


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
    named = _words_of(os.environ.get("CC", ""))
    if found := next(filter(None, map(shutil.which, named[:1] or ("cc", "gcc", "clang"))), None):
        return [str(Path(found).absolute()), *named[1:]]
    try:
        return [str(zig()), "cc", "-fno-sanitize=undefined"]
    except NotInstalledError as error:
        raise NotInstalledError(
            "No C compiler is installed.", f"Install gcc or clang. Or: {error.remedy}"
        ) from None


def _words_of(command: str) -> list[str]:
    """A Windows path has backslashes, and often spaces without quotes."""
    if shutil.which(command):
        return [command]
    try:
        return shlex.split(re.sub(r"""\\(?![ "'])""", r"\\\\", command))
    except ValueError as error:
        raise BadInputError(f"CC is no command: {error}.", "Correct it, or unset it.") from None


def version_of(compiler: Sequence[str]) -> str:
    return _run([*compiler, "--version"]).stdout.partition("\n")[0]


def macros_of(compiler: Sequence[str]) -> set[str]:
    """The names that it defines, which tell what processor it builds for."""
    return set(re.findall(r"#define (\w+)", _run([*compiler, "-dM", "-E", "-xc", os.devnull]).stdout))


def library_command(compiler: Sequence[str], source: str, entry: str) -> list[str]:
    """What builds a shared library that exports `entry`."""
    if "msvc" in _run([*compiler, "-dumpmachine"]).stdout:  # It has no -fPIC or libm, and exports nothing.
        flags = [f"-D{entry}=__declspec(dllexport) {entry}"]
    else:
        flags = ["-fPIC", "-lm"]
    return [*compiler, "-std=c99", "-O2", "-shared", source, *flags, "-o", OUTPUT]


def unusable(program: str, why: str) -> NotInstalledError:
    return NotInstalledError(
        f"{program} cannot build C that runs here: {why}",
        "Install gcc or clang with the C library's headers. If CC is set, let it name one for this machine.",
    )


def raise_shortage(program: str, status: int | None, message: str) -> None:
    """If that is why a program failed, which says nothing of the model."""
    if found := _NO_SPACE.search(message):
        raise out_of_space(f"{program}: {found[0]}")
    if _NO_MEMORY.search(message):
        raise out_of_memory(program)
    if status in _KILLED or _KILLED_CHILD.search(message):
        raise OutOfResourcesError(
            f"{program} was killed, most likely for want of memory.", out_of_memory(program).remedy
        )


def build(files: Mapping[str, bytes], *commands: Sequence[str]) -> bytes:
    """Run the commands in a folder that holds the files."""
    programs = [(*command, os.stat(command[0]).st_mtime_ns) for command in commands]  # noqa: PTH116
    digests = {name: hashlib.sha256(content).digest() for name, content in files.items()}
    cached = cache_folder() / "compiled" / hashlib.sha256(repr((programs, digests)).encode()).hexdigest()
    with contextlib.suppress(OSError):
        return cached.read_bytes()
    try:
        result = _built(files, commands)
    except CheckFailedError:
        _require_working(files, commands)
        raise
    _remember(cached, result)
    return result


def _require_working(files: Mapping[str, bytes], commands: Sequence[Sequence[str]]) -> None:
    """The sources are to blame only if the same commands can build others."""
    try:
        _built({name: _TRIVIAL if name.endswith(".c") else x for name, x in files.items()}, commands)
    except CheckFailedError as error:
        raise unusable(commands[0][0], error.cause.partition(": ")[2]) from None


@naming_shortages()
def _built(files: Mapping[str, bytes], commands: Sequence[Sequence[str]]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="qship-") as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        for command in commands:
            done, program = _run(command, folder), Path(command[0]).name
            if done.returncode:
                lines = [x for x in (done.stderr + done.stdout).splitlines() if not _QUOTED_SOURCE.match(x)]
                raise_shortage(program, done.returncode, "\n".join(lines))
                errors = [line for line in lines if "error" in line.lower() or "undefined" in line]
                first = [*errors, *lines, f"exit status {done.returncode}"][0]
                raise CheckFailedError(f"{program} cannot build it: {first[:200]}")
        if not Path(folder, OUTPUT).is_file():
            raise unusable(commands[-1][0], "it writes no file.")
        return Path(folder, OUTPUT).read_bytes()


def _run(command: Sequence[str], folder: str | None = None) -> "subprocess.CompletedProcess[str]":
    in_english = os.environ | {"LC_ALL": "C"}
    try:
        return subprocess.run(
            command, cwd=folder, env=in_english, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise_shortage(Path(command[0]).name, None, str(error))
        raise unusable(command[0], f"{error.strerror}.") from None


def _remember(path: Path, content: bytes) -> None:
    """A cache that cannot be written only costs time."""
    with contextlib.suppress(Exception):
        write_atomically(path, content)
        for old in sorted(path.parent.iterdir(), key=lambda each: -each.stat().st_mtime)[_CACHED_BUILDS:]:
            old.unlink()
