"""The JavaScript loader changes no value in silence, and runs no module that is not whole."""

import json

import pytest

from export.backends.wasm.backend import wasm_files
from export.ir.graph import Graph, Op, Tensor
from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.runtimes.wasm import node
from tests.compiled.support import contract_of, run_cleanly

NEVER = ['["1"]', '"1"', "[null]", "[undefined]", "new Array(1)", "[[1]]", "[{}]"]
NOT_WHOLE = ["[0.5]", "[NaN]", "[Infinity]", "Float32Array.of(-0.25)"]
# For each type: inputs with the value that arrives, and inputs that it cannot hold.
CASES = {
    "int8": (
        {"[-128]": "-128", "[127]": "127", "Float32Array.of(3)": "3", "Int8Array.of(-5)": "-5"},
        ["[128]", "[-129]", "Uint8Array.of(200)"],
    ),
    "uint8": ({"[255]": "255", "Uint8ClampedArray.of(9)": "9"}, ["[256]", "[-1]", "Int8Array.of(-1)"]),
    "bool": ({"[true]": "1", "[0]": "0", "Uint8Array.of(1)": "1"}, ["[2]", "[-1]", "Uint8Array.of(255)"]),
    "int16": ({"[-32768]": "-32768"}, ["[32768]", "Uint16Array.of(40000)"]),
    "int32": (
        {"[2147483647]": "2147483647", "[-7n]": "-7"},
        ["[3000000001]", "Uint32Array.of(2 ** 31)", "BigInt64Array.of(2n ** 31n)"],
    ),
    "int64": (
        {"[2n ** 63n - 1n]": str(2**63 - 1), "[3000000001]": "3000000001"},
        ["[2n ** 63n]", "[2 ** 63]", "[-(2n ** 63n) - 1n]", "BigUint64Array.of(2n ** 63n)"],
    ),
    "float32": (
        {"[0.1]": "0.10000000149011612", "[NaN]": "NaN", "[-Infinity]": "-Infinity", "[3n]": "3"},
        ["[1e39]", "Float64Array.of(-1e300)"],
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A module that gives back one input of each type."""
    inputs, outputs = ({dtype: Tensor((1,), dtype) for dtype in CASES} for _ in range(2))
    graph = Graph(inputs, outputs, [Op("CAST", [inputs[dtype]], [outputs[dtype]]) for dtype in CASES])
    folder = tmp_path_factory.mktemp("loader")
    for name, content in wasm_files(graph, contract_of(graph), "net").files.items():
        (folder / name).write_bytes(content)
    (folder / "package.json").write_text('{"type": "module"}')
    return folder


def printed(folder, code):
    source = f'import {{ load }} from "./net.js";\n{code}'
    return json.loads(run_cleanly([node(), "--input-type=module"], input=source.encode(), cwd=folder))


@pytest.mark.parametrize("dtype", CASES)
def test_a_value_arrives_or_throws(folder, dtype):
    held, refused = CASES[dtype]
    refused = [*refused, *NEVER, *([] if dtype == "float32" else NOT_WHOLE)]
    code = f"""
        const net = await load(), zeros = Object.fromEntries(net.inputs.map(({{ name }}) => [name, [0]]));
        console.log(JSON.stringify([{", ".join([*held, *refused])}].map((values) => {{
          try {{ return String(net.run({{ ...zeros, {dtype}: values }}).{dtype}[0]); }}
          catch (error) {{ return String(error); }}
        }})));"""
    results = printed(folder, code)
    assert results[: len(held)] == list(held.values())
    for given, result in zip(refused, results[len(held) :], strict=True):
        assert result.startswith(f'RangeError: The input "{dtype}" is {dtype}, which cannot hold '), given


def test_a_module_cut_anywhere_throws(folder):
    code = """
        import { readFileSync } from "node:fs";
        const whole = readFileSync("net.wasm"), outcomes = new Set();
        for (let size = 0; size < whole.length; size++)
          outcomes.add(await load({ wasm: whole.subarray(0, size) }).then(() => size, String));
        console.log(JSON.stringify([...outcomes]));"""
    assert printed(folder, code) == ["Error: The .wasm file is cut short, or is not one of qship's."]


def test_verify_names_a_module_cut_before_its_weights(folder, tmp_path):
    whole = (folder / "net.wasm").read_bytes()
    (tmp_path / "net.wasm").write_bytes(whole[: whole.rindex(b"}") + 1])
    (tmp_path / "net.js").write_bytes((folder / "net.js").read_bytes())
    with pytest.raises(BadInputError, match="ends before its weights"):
        ModelFile.read(tmp_path)
