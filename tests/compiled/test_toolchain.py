"""Other platforms' compilers, and compilers that fail for reasons of their own."""

import platform
import shlex
import sys

import numpy as np
import pytest

from export.backends.c.sources import c_sources
from export.ir.graph import Graph, Op, Tensor
from qship import BadInputError, CheckFailedError, NotInstalledError
from qship.errors import OutOfResourcesError
from qship.formats.compiled import Compiled
from qship.runtimes import RUNTIMES, toolchain
from tests.compiled.support import contract_of, program, run_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's shell and limits")
X, Y = Tensor((2,), "float32"), Tensor((2,), "float32")
GRAPH = Graph({"x": X}, {"y": Y}, [Op("SQUARE", [X], [Y])])


@pytest.fixture
def model(monkeypatch, tmp_path):
    monkeypatch.setattr(toolchain, "cache_folder", lambda: tmp_path / "cache")
    return c_sources(GRAPH, contract_of(GRAPH), "net")


def squares(model):
    return run_file("c", model.zip(), contract_of(GRAPH).stored, [np.float32([[2, 3]])])[0].tolist()


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_mingw_builds_a_library_that_exports_the_entry(model):
    command = toolchain.library_command([program("x86_64-w64-mingw32-gcc")], "net.c", "net_run")
    library = toolchain.build(model.files, command)
    assert library.startswith(b"MZ") and b"\0net_run\0" in library


def test_clangs_msvc_target_does_too(model):
    """musl's 32-bit headers stand in for Microsoft's, and nothing is linked in."""
    clang = [program("clang"), *toolchain.zig_clang("i686-pc-windows-msvc", "x86-linux-musl")[2:]]
    *compiling, _ = toolchain.library_command([*clang, "-c", "-w"], "net.c", "net_run")
    assert "-lm" not in compiling
    linking = ["lld-link", "/dll", "/noentry", "/force:unresolved", "net.obj", f"/out:{toolchain.OUTPUT}"]
    library = toolchain.build(model.files, [*compiling, "net.obj"], [str(toolchain.zig()), *linking])
    assert library.startswith(b"MZ") and b"\0net_run\0" in library


@pytest.mark.parametrize(
    ("name", "written"),
    [
        (r"C:\tools\new\gcc.exe", "{} -O1"),
        (r"C:\Program Files\gcc.exe", "{}"),
        (r"C:\Program Files\gcc.exe", r'"{}" -IC:\include'),
        ("my cc", r"./my\ cc -O1"),
    ],
)
def test_cc_with_backslashes_and_spaces(model, monkeypatch, tmp_path, name, written):
    path = script(tmp_path / name, f'touch {shlex.quote(str(tmp_path / "used"))}; exec gcc "$@"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", written.format(path))
    assert squares(model) == [[4, 9]]
    assert (tmp_path / "used").exists()


def test_cc_with_an_open_quote(monkeypatch):
    monkeypatch.setenv("CC", '"gcc')
    with pytest.raises(BadInputError, match="CC is no command"):
        toolchain.host_compiler()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('ulimit -v 40000; exec gcc "$@"', "memory"),
        ('ulimit -v 40000; exec clang "$@"', "memory"),
        ("kill -9 $$", "was killed"),
        ('exec gcc -wrapper "sh,-c,kill -9 \\$\\$" "$@"', "was killed"),
        ('ulimit -f 1; exec gcc "$@"', "no room left"),
        ('ln -s /dev/full built.out; exec gcc "$@" -S', "no room left"),
    ],
)
def test_a_shortage_is_not_the_models_fault(model, monkeypatch, tmp_path, text, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", script(tmp_path / "cc", text))
    with pytest.raises(OutOfResourcesError, match=cause):
        squares(model)


@pytest.mark.parametrize(
    "command", ["false", "true", "gcc -nostdinc", "gcc -fno-such-flag", "x86_64-w64-mingw32-gcc", "./junk"]
)
def test_a_compiler_that_builds_nothing_for_this_machine(model, monkeypatch, tmp_path, command):
    (tmp_path / "junk").touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", command)
    with pytest.raises(NotInstalledError, match="cannot build C that runs here"):
        squares(model)


def test_broken_sources_are_still_to_blame(model):
    broken = Compiled("c", {**model.files, "net.c": b"int x = y; /* Killed: out of memory */\n"})
    with pytest.raises(CheckFailedError, match=r"cannot build it: .*net\.c:1"):
        squares(broken)


@pytest.mark.parametrize(
    ("runtime", "package", "machine", "remedy"),
    [
        ("micro", "tflite_micro.python.tflite_micro", "x86_64", "[micro]"),
        ("micro", "tflite_micro.python.tflite_micro", "aarch64", "--standalone"),
        ("tensorflow", "tensorflow", "arm64", "pip install tensorflow"),
    ],
)
def test_an_extra_is_named_only_where_it_installs_something(monkeypatch, runtime, package, machine, remedy):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    with pytest.raises(NotInstalledError) as raised:
        RUNTIMES[runtime].load(b"", contract_of(GRAPH).stored)
    assert remedy in raised.value.remedy
    assert (".[" in raised.value.remedy) == (machine == "x86_64")
