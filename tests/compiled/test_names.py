"""A model's name clashes with no other model, no system header and nothing of ours."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from export.backends.c.sources import c_sources
from export.backends.compiled.machine import HEADERS
from export.backends.naming import c_name, identifier
from qship.formats.contract import Contract, Port
from qship.formats.signature import TensorSpec
from tests.compiled.support import program, run_cleanly
from tests.conftest import ROOT
from tests.lowering.direct import captured, lowered


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("My Net*/v2", "my_net_v2"),
        ("3x3", "model_3x3"),
        ("Café \N{EN DASH} v1", "cafe_v1"),
        ("Cafe\N{COMBINING ACUTE ACCENT}", "cafe"),
        ("größe", "groe"),
        ("int", "int"),
        ("+", "model"),
    ],
)
def test_names_stay(text, name):
    assert c_name(text) == identifier(text) == name


def test_names_without_ascii_differ():
    texts = [
        "猫",
        "犬",
        "猫v2",
        "犬v2",
        "v2",
        "2猫",
        "2犬",
        "か",
        "が",
        "кот_1",
        "пёс_1",
        "🐱",
        "🐶",
        "æ",
        "ø",
    ]
    names = {identifier(text) for text in (*texts, "\udc80", "\udc81", "model")}
    assert len(names) == len(texts) + 3
    assert all(re.fullmatch("[a-z][a-z0-9_]*", name) for name in names)
    assert f"`{identifier('猫')}`" in (ROOT / "docs" / "compiling.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "command", ["gcc -xc", "g++ -xc++", "clang -xc", "arm-none-eabi-gcc -xc", "x86_64-w64-mingw32-gcc -xc"]
)
def test_no_name_hides_what_a_standard_header_includes(command):
    headers = "assert ctype errno float inttypes limits math signal stdbool stdint stdio stdlib string time"
    source = "".join(f"#include <{name}.h>\n" for name in headers.split())
    compiler, language = command.split()
    text = run_cleanly([program(compiler), language, "-E", "-dI", "-"], input=source.encode()).decode()
    included = set(re.findall(r"^#include(?:_next)? <([a-z]\w*)\.h>", text, re.MULTILINE))
    assert included > set(headers.split())
    assert not {name for name in included if c_name(name) == name}


def test_no_name_clashes_with_a_kernel():
    text = "".join(path.read_text() for path in HEADERS.glob("*.h"))
    assert re.findall(r"\b\w+_(?:run|self_test)\b", text) == []


def test_awkward_names_share_a_folder_and_a_program(ship, tmp_path):
    folder, texts = tmp_path / "firmware", ["猫", "犬", "math", "String", "int", "qs_widen"]
    for bias, text in enumerate(texts):
        network = nn.Linear(1, 1)
        network.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.tensor([float(bias)])})
        (source := tmp_path / f"{text}.onnx").write_bytes(
            captured(network, [torch.ones(1, 1)]).SerializeToString()
        )
        ship(source, folder, "c", standalone=True, verify=False)
    names = list(map(c_name, texts))
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    calls = "".join(f'{name}_run(arena, &x, &y); printf("%g ", y);' for name in names)
    (tmp_path / "main.c").write_text(
        f"#include <math.h>\n#include <stdio.h>\n#include <string.h>\n{includes}"
        f"int main(void) {{ _Alignas(16) char arena[256]; float x = 10, y; {calls} return 0; }}\n"
    )
    sources = ["main.c", *folder.glob("*.c")]
    run_cleanly([program("gcc"), "-Wall", "-Werror", f"-I{folder}", *sources, "-lm"], cwd=tmp_path)
    assert run_cleanly([tmp_path / "a.out"]).split() == [b"%d" % (10 + n) for n in range(len(texts))]


def test_firmware_gets_its_labels_and_no_text_becomes_code(tmp_path):
    labels, x = ('a "quote" \\', "*/ ??/", "chât1"), torch.ones(1, 3)
    part = Port(TensorSpec("y", (1, 3), "float32"), labels=labels, part_of=("*/ oops /*", 1))
    contract = Contract((Port(TensorSpec("x", (1, 3), "float32")),), (part,), "fp32")
    for name, content in c_sources(lowered(captured(nn.ReLU(), [x]), [x]), contract, "net").files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\n'
        "int main(void) { for (int i = 0; i < 3; i++) puts(net_out_y_labels[i]); return 0; }\n"
    )
    run_cleanly([program("gcc"), "-std=c99", "-Wall", "-Werror", "main.c", "net.c", "-lm"], cwd=tmp_path)
    assert tuple(run_cleanly([tmp_path / "a.out"]).decode().splitlines()) == labels


def test_our_earlier_math_h_goes(ship, tmp_path):
    folder, source = tmp_path / "firmware", tmp_path / "math.onnx"
    source.write_bytes(captured(nn.Linear(1, 1), [torch.ones(1, 1)]).SerializeToString())
    folder.mkdir()
    for path in (ROOT / "tests" / "samples" / "compiled-v1" / "c").iterdir():
        shutil.copyfile(path, folder / path.with_stem("math").name)
    ship(source, folder, "c", standalone=True, verify=False)
    assert {path.relative_to(folder) for path in folder.glob("*.?")} == {
        Path("model_math.c"),
        Path("model_math.h"),
    }
