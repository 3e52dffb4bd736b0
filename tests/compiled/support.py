"""Compiling many graphs as one, since most of a build's time goes to the kernels that they share."""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from export.backends.c.sources import c_sources, parameters_of
from export.backends.tflite.writer import write_tflite
from export.backends.wasm.backend import wasm_files
from export.ir.graph import Graph
from qship.formats.contract import Contract, Port
from qship.formats.model_file import ModelFile
from qship.formats.signature import TensorSpec
from qship.runtimes import RUNTIMES
from tests.conftest import ORIGINAL

MLPERF = ORIGINAL.with_name("mlperf-tiny")
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
_SANITISERS = ["-O0", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
# Between them these take every branch of the preprocessor that this machine can run.
_CHECKED_BUILDS = {"gcc": ["gcc"], "clang": ["clang"], "portable": ["gcc", "-DQS_PORTABLE"]}


@dataclass
class Case:
    name: str
    graph: Graph
    inputs: list  # Stacked by call, like the outputs.
    expected: list
    tolerance: float = 0  # Of floats, as a share of the largest; of integers, in steps.


def program(name):
    if not (found := shutil.which(name)) and sys.platform != "linux":
        pytest.skip(f"{name} is not installed")
    assert found, f"{name} is missing: run `python -m tests.install_compilers`"
    return found


def contract_of(graph):
    sides = (graph.inputs, graph.outputs)
    return Contract(
        *(tuple(Port(TensorSpec(n, x.shape, x.dtype)) for n, x in s.items()) for s in sides), "fp32"
    )


def file_of(graph):
    return ModelFile.of_tflite(write_tflite(graph), Path("model.tflite"))


def run_file(runtime, content, signature, inputs):
    runner = RUNTIMES[runtime].load(content, signature)
    try:
        return runner.run(inputs)[0]
    finally:
        runner.close()


def run_compiled(target, graph, inputs):
    contract = contract_of(graph)
    model = (wasm_files if target.startswith("wasm") else c_sources)(graph, contract, "net")
    if target in _CHECKED_BUILDS:
        return _run_sanitised(_CHECKED_BUILDS[target], model, contract, inputs)
    return run_file(target, model.zip(), contract.stored, inputs)


def joined(graphs):
    whole = Graph()
    for number, graph in enumerate(graphs):
        whole.inputs |= {f"{number} {name}": x for name, x in graph.inputs.items()}
        whole.outputs |= {f"{number} {name}": x for name, x in graph.outputs.items()}
        whole.ops += graph.ops
    return whole


def assert_all_right(target, cases):
    graph = joined(case.graph for case in cases)
    outputs = iter(run_compiled(target, graph, [x for case in cases for x in case.inputs]))
    faults = [
        f"{case.name}: {fault}"
        for case in cases
        for wanted in case.expected
        if (fault := _fault(next(outputs), wanted, case.tolerance))
    ]
    assert not faults, "\n".join(faults)


def _fault(got, wanted, tolerance):
    if got.shape != wanted.shape:
        return f"shape {got.shape} for {wanted.shape}"
    if wanted.dtype.kind == "f":
        largest = np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=0)
        wrong = ~np.isclose(got, wanted, tolerance, tolerance * largest, equal_nan=True)
    else:
        wrong = np.abs(got.astype(np.int64) - wanted) > int(tolerance)
    return (
        wrong.any() and f"{wrong.sum()} of {wrong.size} differ, as {got[wrong][:4]} for {wanted[wrong][:4]}"
    )


def _run_sanitised(compiler, model, contract, inputs):
    """The arena and each array are allocations of their own, of exactly the stated size."""
    params = parameters_of(contract)
    sizes = {param.word: f"NET_{param.word.upper()}_COUNT * sizeof({param.type})" for param in params}
    words, given = list(sizes), len(inputs)
    main = f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include "net.h"
        int main(void) {{
          void *arena = memset(malloc(NET_ARENA_SIZE), 0xFF, NET_ARENA_SIZE);
          {"".join(f"void *{word} = malloc({size});" for word, size in sizes.items())}
          while ({" && ".join(f"fread({word}, {sizes[word]}, 1, stdin)" for word in words[:given])}) {{
            net_run(arena, {", ".join(words)});
            {"".join(f"fwrite({word}, {sizes[word]}, 1, stdout);" for word in words[given:])}
          }}
          {"".join(f"free({word});" for word in ["arena", *words])}
          return 0;
        }}\n"""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {**model.files, "main.c": main.encode()}.items():
            Path(folder, name).write_bytes(content)
        command = [
            program(compiler[0]),
            *compiler[1:],
            *STRICT,
            *_SANITISERS,
            "net.c",
            "main.c",
            "-lm",
            "-o",
            "net",
        ]
        run_cleanly(command, cwd=folder)
        calls = range(len(inputs[0]))
        raw = run_cleanly(
            [Path(folder, "net")], input=b"".join(x[call].tobytes() for call in calls for x in inputs)
        )
    results = np.frombuffer(raw, [(spec.name, spec.dtype, spec.shape) for spec in contract.stored.outputs])
    return [results[spec.name] for spec in contract.stored.outputs]


def run_cleanly(command, **options):
    done = subprocess.run(command, capture_output=True, check=False, **options)
    assert not done.returncode and not done.stderr, done.stderr.decode()[:3000]
    return done.stdout
