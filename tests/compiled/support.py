"""Compiling many graphs as one, since most of a build's time goes to the kernels that they share."""

import io
import itertools
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from export.backends.c.sources import c_sources, parameters_of
from export.backends.tflite.writer import write_tflite
from export.backends.wasm.backend import wasm_files
from export.ir.graph import Graph
from qship.formats.compiled import Dimensions
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES
from tests.conftest import ORIGINAL
from tests.lowering.direct import contract_of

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


def file_of(graph):
    return ModelFile.of_tflite(write_tflite(graph), Path("model.tflite"))


def run_file(runtime, content, signature, inputs):
    runner = RUNTIMES[runtime].load(content, signature)
    try:
        return runner.run(inputs)[0]
    finally:
        runner.close()


def run_compiled(target, graph, inputs):
    return run_at_sizes(target, graph, [inputs])[0]


def run_at_sizes(target, graph, stacks):
    """It builds once. Each stack has the inputs of some calls at one size."""
    contract = contract_of(graph)
    model = (wasm_files if target.startswith("wasm") else c_sources)(graph, contract, "net")
    if target in _CHECKED_BUILDS:
        return _run_sanitised(_CHECKED_BUILDS[target], model, contract, stacks)
    with closing(RUNTIMES[target].load(model.zip(), contract.stored)) as runner:
        return [runner.run(inputs)[0] for inputs in stacks]


def joined(graphs):
    whole = Graph()
    for number, graph in enumerate(graphs):
        whole.inputs |= {f"{number} {name}": x for name, x in graph.inputs.items()}
        whole.outputs |= {f"{number} {name}": x for name, x in graph.outputs.items()}
        whole.ops += graph.ops
        whole.dims = {**whole.dims, **graph.dims}
    return whole


def assert_all_right(target, *sizes):
    """Each further argument holds the cases of the same graphs, at another size."""
    graph = joined(case.graph for case in sizes[0]) if len(sizes[0]) > 1 else sizes[0][0].graph
    stacks = [[x for case in cases for x in case.inputs] for cases in sizes]
    outputs = itertools.chain(*run_at_sizes(target, graph, stacks))
    faults = [
        f"{case.name}: {fault}"
        for case in itertools.chain(*sizes)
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


def _run_sanitised(compiler, model, contract, stacks):
    """The arena and each array are allocations of their own, of exactly the stated size."""
    params, dims = parameters_of(contract), Dimensions(model.manifest)
    chosen = [f"chosen[{n}]" for n in range(len(dims.names))]
    sizes = {
        x.word: f"sizeof({x.type}) * "
        + (f"net_{x.word}_shape({', '.join(chosen)}, 0)" if chosen else f"NET_{x.word.upper()}_COUNT")
        for x in params
    }
    words, given, newline = list(sizes), len(contract.inputs), "\n"
    main = f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include "net.h"
        int main(void) {{
          void *arena = memset(malloc(NET_ARENA_SIZE), 0xFF, NET_ARENA_SIZE);
          int32_t chosen[{len(chosen) + 1}];
          while (fread(chosen, sizeof chosen, 1, stdin)) {{
            {newline.join(f"void *{word} = malloc({size});" for word, size in sizes.items())}
            {newline.join(f"if (!fread({word}, {sizes[word]}, 1, stdin)) abort();" for word in words[:given])}
            net_run(arena, {", ".join([*chosen, *words])});
            {newline.join(f"fwrite({word}, {sizes[word]}, 1, stdout);" for word in words[given:])}
            {newline.join(f"free({word});" for word in words)}
          }}
          free(arena);
          return 0;
        }}\n"""
    choices = [dims.sizes_of([x[0] for x in inputs]) for inputs in stacks]
    calls = [
        array.tobytes()
        for choice, inputs in zip(choices, stacks, strict=True)
        for call in zip(*inputs, strict=True)
        for array in (np.int32([*choice, 0]), *call)
    ]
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
        raw = io.BytesIO(run_cleanly([Path(folder, "net")], input=b"".join(calls)))
    results = []
    for choice, inputs in zip(choices, stacks, strict=True):
        shapes = zip(contract.stored.outputs, dims.output_shapes(choice), strict=True)
        call = np.dtype([(spec.name, spec.dtype, shape) for spec, shape in shapes])
        stack = np.frombuffer(raw.read(call.itemsize * len(inputs[0])), call)
        results.append([stack[name] for name in call.names])
    return results


def run_cleanly(command, **options):
    done = subprocess.run(command, capture_output=True, check=False, **options)
    assert not done.returncode and not done.stderr, done.stderr.decode()[:3000]
    return done.stdout
