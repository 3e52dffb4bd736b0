"""Quantising and running in this process, with no gate in between."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from export.backends.tflite.backend import Tflite
from export.backends.tflite.writer import write_tflite
from export.lowering import lower
from export.quantise import at_precision
from export.quantise.flow import weighted
from export.quantise.keeping import layer_names
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES
from qship.settings.exporting import TfliteSettings
from tests.lowering.direct import captured, torch_outputs
from verify.samples import Samples


def quantised(workers, model, *samples, guessed=False, **settings):
    """`model` is a network or an ONNX model. Gives the file, and what the quantiser says of it."""
    result = quantised_graph(workers, Tflite(TfliteSettings(**settings)), model, samples, guessed)
    file = ModelFile.of_tflite(write_tflite(result.graph, result.contract), None)
    return SimpleNamespace(file=file, notes=result.notes, calibrated=result.calibrated)


def quantised_graph(workers, backend, model, samples, guessed=False, precisions=()):
    """`precisions` are those of the first layers, in their order."""
    onnx_model = model if hasattr(model, "graph") else captured(model, samples)
    graph, _ = lower(
        onnx_model,
        [(1, *x.shape[1:]) for x in samples],
        channels_last=backend.settings.channels_last,
        most_unrolled=backend.most_unrolled,
        passes=backend.passes(),
    )
    stacks = [np.asarray(x)[:, None] for x in samples]
    calibration = Samples(len(stacks[0]), "", lambda: iter([stacks]), "guessed" if guessed else "given")
    settings = backend.settings
    if precisions:
        names = map(layer_names(graph).get, weighted(graph))
        settings = replace(settings, keep=dict(zip(names, precisions, strict=False)))
    return at_precision(graph, settings, calibration, backend.quantiser_target(workers))


def answers(file, *samples, runtime="litert"):
    """In the model's terms, as the file's contract gives them."""
    contract, runner = file.contract, RUNTIMES[runtime].load(file.content, file.signature)
    calls = [port.to_stored(np.asarray(x)[:, None]) for port, x in zip(contract.inputs, samples, strict=True)]
    return [y[:, 0] for y in contract.real_outputs(runner.run(calls)[0])]


def relative_error(file, network, *samples, runtime="litert"):
    """The root mean square of the error over that of the output, for the worst output."""
    pairs = zip(answers(file, *samples, runtime=runtime), torch_outputs(network, samples), strict=True)
    return max(
        np.sqrt(np.mean((got - want) ** 2) / np.mean(np.square(want, dtype=float))) for got, want in pairs
    )


def codes(file):
    return [op.name for op in file.tflite.ops]


def types(file):
    return {x.dtype for op in file.tflite.ops for x in (*op.inputs, *op.outputs)}


def left_by_vela(file, folder):
    """The ops that Arm's compiler leaves to the CPU beside an Ethos-U55."""
    (folder / "net.tflite").write_bytes(file.content)
    command = [
        "-m",
        "ethosu.vela",
        "net.tflite",
        "--accelerator-config",
        "ethos-u55-128",
        "--output-dir",
        ".",
    ]
    done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-500:] or done.stdout[-500:]
    return Counter(name for name in codes(ModelFile.read(folder / "net_vela.tflite")) if name != "ethos-u")
