"""`export c --standalone` and `export wasm`, used as their users would."""

import json
import re
import shutil
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

from export.backends import TARGETS
from export.backends.c.self_test import stored_inputs
from export.backends.c.sources import c_sources
from export.ir.graph import Graph, Op, Tensor
from export.job import run_export
from qship import BadInputError, CheckFailedError, NotInstalledError
from qship.formats.contract import StatePair
from qship.formats.model_file import ModelFile
from qship.runtimes import toolchain
from qship.runtimes.browser.tab import Tab
from qship.runtimes.wasm import node
from tests.browser_support import skip_outside_ci
from tests.compiled.support import STRICT, contract_of, program, run_cleanly, run_file
from tests.conftest import ROOT
from tests.lowering.direct import captured, torch_outputs

SAMPLE = ROOT / "tests" / "samples" / "compiled-v1"


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.words, self.head = nn.Conv1d(4, 8, 3, padding=1), nn.Embedding(5, 8), nn.Linear(8, 3)

    def forward(self, sound, gain):
        scores = self.head(self.conv(sound).relu().mean(2) * gain + self.words.weight[2])
        return {"scores": scores, "level": scores.sum(1, keepdim=True).tanh()}


@pytest.fixture(scope="module")
def made(tmp_path_factory, workers):
    """The folder that holds both exports of scorer.onnx, fresh inputs, and PyTorch's answers."""
    torch.manual_seed(0)
    folder, network = tmp_path_factory.mktemp("compiled"), Scorer()
    inputs = [torch.randn(1, 4, 10), torch.randn(1, 1)]
    (folder / "scorer.onnx").write_bytes(captured(network, inputs).SerializeToString())
    for name, options in (("c", {"standalone": True}), ("wasm", {})):
        target = TARGETS[name]
        run_export(target, folder / "scorer.onnx", folder / name, target.settings(**options), workers)
    return folder, [x.flatten().tolist() for x in inputs], [y[0] for y in torch_outputs(network, inputs)]


def test_the_c_needs_nothing_and_changes_nothing(made, tmp_path):
    source = made[0] / "c" / "scorer.c"
    included = set(re.findall(r"#include (\S+)", source.read_text() + source.with_suffix(".h").read_text()))
    assert included == {"<math.h>", "<stdint.h>", "<string.h>", '"scorer.h"'}
    core = ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-O2"]
    run_cleanly([program("arm-none-eabi-gcc"), *STRICT, *core, "-c", source], cwd=tmp_path)
    listed = run_cleanly([program("arm-none-eabi-nm"), "scorer.o"], cwd=tmp_path).decode()
    symbols = [tuple(line.split()[-2:]) for line in listed.splitlines()]
    outside = {("U", "memset"), ("U", "memcpy")}
    assert {x for x in symbols if x[0] not in "tr"} - outside == {("T", "scorer_run")}


def test_two_models_link_into_one_program(made, tmp_path):
    folder, (sound, gain), (scores, level) = made
    (tmp_path / "main.cc").write_text(f"""
        #include "scorer.h"
        #include "net.h"
        extern "C" int printf(const char *, ...);
        alignas(16) static uint8_t arena[SCORER_ARENA_SIZE];
        static_assert(NET_ARENA_SIZE <= SCORER_ARENA_SIZE, "they share it");
        int main() {{
          const float sound[SCORER_IN_SOUND_COUNT] = {{{str(sound)[1:-1]}}};
          const float gain[] = {{{gain[0]}}}, x[] = {{1, 2}};
          float scores[SCORER_OUT_SCORES_COUNT], level[1], y[NET_OUT_Y_COUNT];
          net_run(arena, x, y);
          scorer_run(arena, sound, gain, scores, level);
          printf("%f %f %f %f %f", scores[0], scores[1], scores[2], level[0], y[0]);
        }}""")
    sources = folder / "c" / "scorer.c", SAMPLE / "c" / "net.c"
    run_cleanly(
        [program("clang"), *(f"-I{x.parent}" for x in sources), "main.cc", *sources, "-lm"], cwd=tmp_path
    )
    printed = run_cleanly([tmp_path / "a.out"]).split()
    np.testing.assert_allclose(list(map(float, printed)), [*scores, *level, 5.5], atol=1e-5)


@pytest.mark.parametrize("command", ["gcc -std=c11", "g++ -std=c++11", "clang++ -xc++ -std=c++20"])
def test_the_manuals_example(tmp_path, command):
    board, q = Tensor((2,), "float32"), Tensor((2,), "float32")
    graph = Graph({"board": board}, {"q": q}, [Op("SQUARE", [board], [q])])
    for name, content in c_sources(graph, contract_of(graph), "net").files.items():
        (tmp_path / name).write_bytes(content)
    example = re.search(r"```c\n(.*?)```", (ROOT / "docs" / "compiling.md").read_text(), re.DOTALL)[1]
    (tmp_path / "main.c").write_text(
        example + "int main(void) { board[1] = 3; think(); return q[1] != 9; }\n"
    )
    compiler, *flags = command.split()
    run_cleanly([program(compiler), *flags, *STRICT[1:], "main.c", "net.c", "-lm"], cwd=tmp_path)
    run_cleanly([tmp_path / "a.out"])


def with_a_wrong_weight(folder, copy):
    source = shutil.copytree(folder / "c", copy) / "scorer.c"
    source.write_text(re.sub(r"(\] = \{\n)[^,]+,", r"\g<1>3.0f,", source.read_text(), count=1))
    return copy


def test_the_self_test_passes_and_can_fail(made, tmp_path):
    command = [
        program("gcc"),
        *STRICT,
        "self_test/scorer_self_test.c",
        "scorer.c",
        "-lm",
        "-o",
        tmp_path / "test",
    ]
    run_cleanly(command, cwd=made[0] / "c")
    assert run_cleanly([tmp_path / "test"]).startswith(b"passed")
    run_cleanly(command, cwd=with_a_wrong_weight(made[0], tmp_path / "wrong"))
    with pytest.raises(AssertionError):
        run_cleanly([tmp_path / "test"])


def test_the_self_test_holds_none_of_the_users_samples(ship, tmp_path):
    private = np.random.default_rng(1).normal(size=(64, 4)).astype(np.float32)
    path = ship(nn.Linear(4, 2), tmp_path / "net", "c", standalone=True, inputs=[private]).path
    [source] = path.glob("self_test/*.c")
    [stored] = stored_inputs(source.read_text(), ModelFile.read(path).contract)
    assert np.ptp(stored) > 1
    assert not np.isin(stored, private).any()


def test_verify_runs_the_very_files(made, check, tmp_path):
    folder = made[0]
    report = check(folder / "scorer.onnx", folder / "c", folder / "wasm", runtimes="c,cortex-m4,wasm", seed=7)
    assert [(x.runtime, x.status) for x in report.results] == [
        (x, "pass") for x in ("c", "cortex-m4", "wasm")
    ]
    counted = report.results[1].measurements
    assert (
        counted["samples"] == 32 and counted["instructions"] > 4 * 8 * 3 * 10 and 0 < counted["stack"] < 1024
    )
    assert f"SCORER_ARENA_SIZE {counted['ram']}\n" in (folder / "c" / "scorer.h").read_text()
    assert check(folder / "scorer.onnx", with_a_wrong_weight(folder, tmp_path / "wrong")).status == 1


def test_a_cut_module_is_named(made, check, tmp_path):
    module = shutil.copytree(made[0] / "wasm", tmp_path / "cut") / "scorer.wasm"
    module.write_bytes(module.read_bytes()[:-9])
    with pytest.raises(BadInputError, match=r"scorer\.wasm is not a whole compiled model"):
        check(made[0] / "scorer.onnx", module)


def test_the_module_in_node(made, tmp_path):
    folder, (sound, gain), (scores, _) = made
    (tmp_path / "use.mjs").write_text(f"""
        import {{ load }} from "{(folder / "wasm" / "scorer.js").as_uri()}";
        const net = await load(), sound = Float32Array.from({sound});
        const {{ scores }} = net.run({{ sound, gain: {gain} }});
        net.run({{ sound, gain: [0] }});
        try {{ net.run({{ sound: sound.subarray(1), gain: [1] }}); }} catch ({{ message }}) {{
          console.log(JSON.stringify([scores.constructor.name, [...scores], message]));
        }}""")
    kind, got, message = json.loads(run_cleanly([node(), "use.mjs"], cwd=tmp_path))
    np.testing.assert_allclose(got, scores, atol=1e-5)
    assert (kind, message) == ("Float32Array", 'The input "sound" takes 40 values (1x4x10), but has 39.')
    assert '"scores": Float32Array' in (folder / "wasm" / "scorer.d.ts").read_text()


def test_the_module_in_a_worker(made):
    folder, (sound, gain), (scores, _) = made
    files = {path.name: path for path in (folder / "wasm").iterdir()}
    files["worker.js"] = f"""import {{ load }} from "./scorer.js";
        const net = await load();
        postMessage([net.relaxed, ...net.run({{ sound: {sound}, gain: {gain} }}).scores]);""".encode()
    files["main.js"] = b"""
        export const work = () => new Promise((done) => {
          new Worker("worker.js", { type: "module" }).onmessage = ({ data }) => done(data);
        });"""
    with skip_outside_ci():
        tab = Tab("chromium", files)
    with closing(tab):
        relaxed, *got = tab.call("main.js", "work", None)
    assert relaxed
    np.testing.assert_allclose(got, scores, atol=1e-5)


@pytest.mark.parametrize(("target", "options"), [("c", {"standalone": True}), ("wasm", {})])
def test_max_ram(made, ship, tmp_path, target, options):
    backend = TARGETS[target].backend(TARGETS[target].settings(**options))
    needed = backend.ram(backend.reopen(made[0] / target), made[0] / target)
    with pytest.raises(CheckFailedError, match=f"needs {needed:,} bytes of RAM"):
        ship(made[0] / "scorer.onnx", target=target, max_ram=needed - 1, verify=False, **options)
    assert not list(tmp_path.iterdir())
    written = ship(made[0] / "scorer.onnx", target=target, max_ram=needed, verify=False, **options)
    assert written.summary.count(f"{needed:,} bytes") == 1


def test_without_a_compiler(made, ship, monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert toolchain.host_compiler()[1] == "cc"  # Zig's.
    monkeypatch.setitem(sys.modules, "ziglang", None)
    for target, options in (("c", {"standalone": True}), ("wasm", {})):
        with pytest.raises(NotInstalledError) as raised:
            ship(made[0] / "scorer.onnx", target=target, **options)
        assert "[compile]" in raised.value.remedy


@pytest.mark.parametrize("kind", ["c", "wasm"])
def test_the_first_format_still_runs(kind):
    file = ModelFile.read(SAMPLE / kind)
    assert run_file(kind, file.content, file.signature, [np.float32([[[1, 2]]])])[0].tolist() == [[[5.5]]]


@pytest.mark.parametrize("kind", ["c", "wasm"])
def test_the_second_format_still_runs(kind):
    file = ModelFile.read(SAMPLE.with_name("compiled-v2") / kind)
    assert str(file.signature.dims["n"]) == "n=1..4" and file.contract.states == (StatePair(1, 1, (1.0,)),)
    twice, total = run_file(kind, file.content, file.signature, [np.float32([[1, 2]]), np.float32([[4]])])
    assert (twice.tolist(), total.tolist()) == ([[1, 2, 1, 2]], [[7]])
