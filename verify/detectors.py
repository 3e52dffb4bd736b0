"""An ONNX detector as a reference, with outputs of a fixed size, and the settings that a file records."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.formats.detections import PROBED_COUNTS, Detections, after_head, after_own_nms
from qship.formats.model_file import ModelFile
from qship.formats.signature import Signature, TensorSpec
from qship.processes.workers import WorkerError, Workers
from qship.runtimes import PLAIN
from qship.settings.declaring import changed, taken_from
from qship.settings.detecting import DetectionOptions

Options = TypeVar("Options", bound=DetectionOptions)


def as_detector_file(
    file: ModelFile, inputs: tuple[TensorSpec, ...], options: DetectionOptions, workers: Workers
) -> ModelFile:
    """Gives the file as it is, unless it has NMS or is to get one."""
    if options.nms and not file.onnx:
        raise BadInputError(
            f"--nms cannot be appended to {file.path}.",
            "Give the checkpoint or the ONNX file that it came from.",
        )
    if not file.onnx or file.contract.detections:
        _require_as_recorded(file, options)
        return file
    from qship.formats.onnx_detections import has_suppression, keeping, padded_signature, with_detections

    if not (options.nms or has_suppression(file.onnx)):
        return file
    model, name = type(file.onnx).FromString(file.content), str(file.path)
    names = [spec.name for spec in file.signature.outputs]

    def run(content: bytes) -> list[Array]:
        runner = PLAIN["onnx"].open(workers, content, file.signature)
        try:
            runner.created.result()
            outputs, _ = runner.start("run", [np.ones((1, *x.unit_shape), x.dtype) for x in inputs]).result()
        except WorkerError as error:
            raise BadInputError(
                f"onnxruntime could not run {name}: {error}", "Check the input shapes."
            ) from error
        runner.start("close")
        return [x[0] for x in outputs]

    found: Detections | None = None
    if options.nms:
        results = run(file.content)
        found = after_head(results, inputs[0].unit_shape, options, name)
    for counts in PROBED_COUNTS:
        if not found:
            results, others = (run(keeping(model, count)) for count in counts)
            shapes, other_shapes = ([x.shape for x in each] for each in (results, others))
            found = after_own_nms(names, shapes, other_shapes, options.max_detections, name)
    if not found:  # It pads them itself.
        return file
    outputs = tuple(TensorSpec(own, x.shape, x.dtype.name) for own, x in zip(names, results, strict=True))
    signature = padded_signature(Signature(inputs, outputs), found)
    return ModelFile.of_onnx(with_detections(model, found, signature), file.path)


def _require_as_recorded(file: ModelFile, options: DetectionOptions) -> None:
    if file.contract.detections:
        own, asked = _recorded(file.contract.detections), changed(taken_from(options, DetectionOptions))
        if any(own.get(name) != value for name, value in asked.items()):
            raise BadInputError(
                f"{file.path} already gives {file.contract.detections}.",
                "Leave out --nms and its settings, or give the model that it came from.",
            )


def _recorded(detections: Detections) -> dict[str, object]:
    settings: dict[str, object] = {"max_detections": detections.most}
    if head := detections.head:
        settings |= {"nms": True, "nms_layout": head.layout}
        settings |= {"score_threshold": head.score_threshold, "iou_threshold": head.iou_threshold}
    return settings


def with_recorded_detections(options: Options, files: Sequence[ModelFile]) -> Options:
    """What the user leaves unsaid is as the file records it."""
    detections = next((file.contract.detections for file in files if file.contract.detections), None)
    if not detections:
        return options
    return replace(options, **_recorded(detections) | changed(taken_from(options, DetectionOptions)))  # type: ignore[arg-type]
