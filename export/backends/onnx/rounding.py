"""Bringing an ONNX model to a precision, with the quantiser that serves the other targets."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import onnx
import onnx.version_converter

from export.backends.onnx.outline import Outline
from export.backends.onnx.writing import Scales, written
from export.ir.graph import Graph, Op
from export.ir.qparams import QParams
from export.quantise.arrived import rounded_before
from export.quantise.builder import IntegerBuilder
from export.quantise.calibration import Calibration
from export.quantise.flow import weighted
from export.quantise.quantiser import quantise
from export.quantise.tables import roundable
from qship import BadInputError
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.formats.onnx_file import record_contract
from qship.formats.signature import Signature
from qship.processes.workers import WorkerError, Workers
from qship.runtimes import RUNTIMES
from qship.runtimes.batches import into_batches
from qship.settings.precision import PRESETS
from verify.samples import Samples

_OLDEST_OPSET = 13  # It brought a scale for each channel.


def at_precision(
    file: ModelFile, precision: str, samples: Samples, workers: Workers, as_it_arrived: bool
) -> tuple[ModelFile, Counter[str]]:
    """With `as_it_arrived`, only what was rounded before is stored so."""
    model, preset = file.onnx_with_weights(), PRESETS[precision]
    if any(x.version < _OLDEST_OPSET for x in model.opset_import if x.domain in ("", "ai.onnx")):
        model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    outline = Outline(model, file.signature)
    run = partial(_run, outline, file.signature, workers)
    calibration, layers = (
        Calibration(samples, file.contract.inputs, run, samples.count),
        weighted(outline.graph),
    )
    if layers:
        ends = {
            f"{side}{i}": x for i, op in enumerate(layers) for side, x in (("x", op.data), ("y", op.output))
        }
        values = calibration.outputs(replace(outline.graph, outputs=ends), 1)
        outline.set_sizes(layers, values[0::2], values[1::2])
    # Integer layers get their weights as any other. Their activations are rounded in the ONNX graph.
    for_weights = PRESETS["int8-weights"] if preset.is_integer else preset
    pinned = rounded_before(outline.graph) if as_it_arrived else []
    schemes = {
        op: for_weights if op in pinned or not as_it_arrived else PRESETS["fp32"]
        for op in roundable(outline.graph)
    }
    choices = quantise(outline.graph, schemes, for_weights, "float32", calibration, IntegerBuilder, pinned)
    integer = [op for op in layers if choices.copies[op] in choices.weights]
    scales = _calibrated(outline, integer, calibration) if preset.is_integer and not as_it_arrived else None
    rounded = written(outline, choices.assembled(), scales)
    is_a_trial = preset.is_integer and samples.origin == "random" and not as_it_arrived
    record_contract(
        rounded, replace(file.contract, precision=precision, calibration="random" if is_a_trial else "")
    )
    return ModelFile.of_onnx(rounded, file.path), +choices.notes


def _calibrated(outline: Outline, layers: list[Op], calibration: Calibration) -> Scales:
    """onnxruntime runs a conv in integers only between rounded values. A MatMul may give floats."""
    if not layers:
        raise BadInputError("No layer of the model can be held in int8.", "Use --precision fp32.")
    sizes, shared = {op.data.source: op.data.size for op in layers}, set[str]()
    for op in layers:
        if op.code == "CONV_2D":
            sizes[result := _after_clamp(outline, op.output.source)] = op.output.size
            shared.update((op.data.source, result))
    # The model's outputs are the finer for staying floats, and its inputs are no node's result.
    shared = {
        name for name in shared if None not in outline.readers[name] and name not in outline.graph.inputs
    }
    seen = calibration.observe(outline.graph, [outline.flat(name, size) for name, size in sizes.items()])
    params = {}
    for tensor, each in seen.items():
        if each.is_finite:
            exact = QParams.exact("int8", each.low, each.high, each.spacing) if each.spacing else None
            params[tensor.source] = exact or QParams.covering("int8", each.low, each.high)
    return Scales(params, shared & params.keys())


def _after_clamp(outline: Outline, name: str) -> str:
    match outline.readers[name]:
        case [onnx.NodeProto(op_type="Relu" | "Clip") as clamp]:
            return clamp.output[0]
    return name


def _run(
    outline: Outline, signature: Signature, workers: Workers, graph: Graph, chunks: Iterable[list[Array]]
) -> Iterator[list[Array]]:
    taps = list(dict.fromkeys(x.source for x in graph.outputs.values()))
    content = written(outline, graph, taps=taps).SerializeToString()
    runner = RUNTIMES["onnxruntime"].open(workers, content, signature)
    try:
        runner.created.result()
        for chunk in chunks:
            calls = []
            for array, spec in zip(chunk, signature.inputs, strict=True):
                is_batched = spec.shape and isinstance(spec.shape[0], int) and array.shape[1] == 1
                calls.append(into_batches(array, spec.unit_shape[0] if is_batched else 1).astype(spec.dtype))
            values = dict(zip(taps, runner.start("run", calls).result()[0], strict=True))
            yield [outline.views.get(x, lambda same: same)(values[x.source]) for x in graph.outputs.values()]
    except WorkerError as error:
        raise BadInputError(
            f"onnxruntime could not run the model to calibrate it: {error}", "Check it in fp32."
        ) from error
    finally:
        runner.start("close")
