"""`--cpu`, as users meet it."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

from export.backends.c import backend
from export.backends.c.self_test import self_test, stored_inputs
from export.backends.compiled.machine import HEADERS, MACHINES
from export.backends.compiled.samples import StoredSamples
from export.project import cli
from qship import BadInputError, CheckFailedError, NotInstalledError
from qship.formats.contract import Contract, Port
from qship.formats.signature import TensorSpec
from qship.runtimes import RUNTIMES, host
from qship.runtimes.processors import PROCESSORS
from qship.runtimes.toolchain import zig_clang
from tests.compiled.support import file_of
from tests.compiled.test_processors import stack


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 3))


def shipped(ship, cpu, **more):
    return ship(network(), input_shapes=[(1, 3, 6, 6)], target="c", standalone=True, cpu=cpu, **more)


def test_a_relative_gets_the_same_kernels(ship, check):
    exported = shipped(ship, "cortex-a55")
    assert "-O3 -mcpu=cortex-a55" in exported.summary
    (result,) = check(network(), exported.path, runtimes="cortex-a76", input_shapes=[(1, 3, 6, 6)]).results
    products = 8 * 36 * 27
    assert result.status == "pass" and products / 4 < result.measurements["instructions"] < 2 * products


@pytest.mark.parametrize("processor", [x for x in PROCESSORS.values() if x.relatives], ids=lambda x: x.name)
def test_each_relative_has_the_instructions_of_its_row(processor):
    """The preprocessor then takes the same branches of the kernels."""
    compiler = zig_clang(processor.emulation.clang, processor.emulation.headers)
    conditions = [x.condition for x in MACHINES[processor.name].instruction_sets if "DSP" in x.condition]
    if tiles := MACHINES[processor.name].tiles:
        lines = (HEADERS / tiles).read_text().splitlines()
        conditions = [x[4:].replace("QS_HAS_INTRINSICS", "1") for x in lines if x.startswith("#if ")][:1]
    conditions += [f"defined({macro})" for macro in processor.macros.split()]
    source = "".join(f"#if !({x})\n#error {x}\n#endif\n" for x in conditions)
    for name in (processor.name, *processor.relatives):
        command = [*compiler, *host.flags_for(processor, name).split(), "-E", "-xc", "-"]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        assert not done.returncode, f"{name}: {done.stderr}"


@pytest.mark.parametrize(
    ("flag", "nearest", "emulated"),
    [
        ("znver5", "x86-64-v4-vnni", ""),
        ("znver4", "x86-64-v4-vnni", "v3-vnni"),
        ("skylake-avx512", "x86-64-v4", "v3-vnni v4-vnni"),
        ("alderlake", "x86-64-v3-vnni", "v4 v4-vnni"),
        ("haswell", "x86-64-v3", "v3-vnni v4 v4-vnni"),
        ("ivybridge", "generic", "v3 v3-vnni v4 v4-vnni"),
    ],
)
def test_native_is_the_best_that_the_machine_runs(flag, nearest, emulated, monkeypatch):
    monkeypatch.setattr(host, "host_compiler", lambda: zig_clang("x86_64-none-elf", "x86_64-linux-musl"))
    monkeypatch.setattr(host, "_native_flag", lambda *_: f"-march={flag}")
    monkeypatch.setattr(host, "_native_macros", host._native_macros.__wrapped__)
    assert host.nearest_processor() == nearest
    slow = [name for name, x in RUNTIMES.items() if name.startswith("x86") and x.most_samples]
    assert slow == [f"x86-64-{level}" for level in emulated.split()]


def test_check_runs_the_emulator_too(tmp_path, monkeypatch, capsys):
    graph = stack(np.random.default_rng(0), "float32", (1, 4, 4, 4), [(8, 3, 1, "SAME")])
    (tmp_path / "net.tflite").write_bytes(file_of(graph).content)
    entry = 'model = "net.tflite"\noutput = "c"\ntarget = "c"\nstandalone = true\ncpu = "cortex-a53"\n'
    (tmp_path / "qship.toml").write_text(f"[models.net]\n{entry}")
    monkeypatch.chdir(tmp_path)
    assert cli.main([], "qship build") == cli.main(["--json", "report.json"], "qship check") == 0
    assert json.loads((tmp_path / "report.json").read_text())["models"][0]["emulated"] == "cortex-a72"
    (tmp_path / "qship.lock").unlink()
    source = tmp_path / "c" / "net.c"
    source.write_bytes(source.read_bytes().replace(b"vfmaq_f32", b"vfmsq_f32"))
    assert cli.main([], "qship check") == 1 and "fails on cortex-a72" in capsys.readouterr().out


def test_the_self_test_gives_its_inputs_back():
    values = [
        np.float32([[1 / 3, -0.0, 0, -np.inf, np.inf, np.nan, 1e-40]]),
        np.int64([[-(2**63), 2**62 + 1]]),
        np.int8([[-128, 5]]),
        np.array([[True, False]]),
    ]
    ports = tuple(Port(TensorSpec(f"x{n}", x.shape[1:], x.dtype.name)) for n, x in enumerate(values))
    contract = Contract(ports, ports[:1], "fp32")
    text = self_test("net", contract, [StoredSamples([], values, values[:1], [0.0])])
    assert [x.tobytes() for x in stored_inputs(text, contract)] == [x.tobytes() for x in values]


def test_native_code_passes_the_gate(ship):
    assert shipped(ship, "native").max_error < 1e-4


def test_a_fault_that_only_the_target_shows_is_caught(ship, monkeypatch):
    c_sources = backend.c_sources

    def damaged(*arguments):
        model = c_sources(*arguments)
        (name, text), _ = model.files.items()
        model.files[name] = text.replace(b"vfmaq_f32", b"vfmsq_f32")
        return model

    monkeypatch.setattr(backend, "c_sources", damaged)
    with pytest.raises(CheckFailedError, match=r"fails on cortex-a72.*differs"):
        shipped(ship, "cortex-a72")


@pytest.mark.parametrize(("cpu", "package"), [("rv32", "qemu-user"), ("znver4", "bochs bochs-term")])
def test_a_missing_emulator_is_named(cpu, package, ship, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: "/bin/true" if name == "cc" else None)
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(NotInstalledError, match=f"apt install {package}"):
        shipped(ship, cpu)


def test_wrong_names_are_refused(ship):
    with pytest.raises(BadInputError, match=r"(?s)no cpu 'pentium'.*cortex-m55"):
        shipped(ship, "pentium")
    with pytest.raises(BadInputError, match="Add --standalone"):
        ship(network(), input_shapes=[(1, 3, 6, 6)], target="c", cpu="rv32")
