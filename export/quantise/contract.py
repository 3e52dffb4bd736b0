"""What a file's inputs and outputs hold: their layout, raw pixels and labels."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from export.ir.graph import Graph, Tensor
from export.ir.ops import SUPPRESSION
from export.ir.qparams import QParams
from export.ir.sizes import OPEN_BATCH, Dims, Size
from export.quantise.joins import Join
from qship import BadInputError
from qship.dimensions import Dimension
from qship.formats.contract import Contract, Port, channel_axis
from qship.formats.detections import CLASSES, Detections
from qship.formats.labels import read_labels
from qship.formats.signature import TensorSpec
from qship.settings.exporting import GraphSettings
from verify.samples import Samples

_NAMES_CLASSES = re.compile(r"(.*[\W_])?(class(es)?|cls|labels?)(_?ids?)?", re.IGNORECASE)
_NAMES_SCORES = re.compile("score|prob|logit", re.IGNORECASE)


def float_contract(graph: Graph, settings: GraphSettings, samples: Samples) -> Contract:
    """Describes the graph once it takes its pixels, and before it is quantised."""
    inputs, outputs = (
        [
            Port(_spec(name, x, graph.dims), channels_last=settings.channels_last and len(x.shape) == 4)
            for name, x in side.items()
        ]
        for side in (graph.inputs, graph.outputs)
    )
    if settings.channels_last and not any(port.channels_last for port in (*inputs, *outputs)):
        raise BadInputError(
            "--channels-last is for images, and no input or output of the model has four axes.",
            "Leave it out.",
        )
    for index, checked in enumerate(samples.ranges):
        inputs[index] = replace(inputs[index], checked=checked)
    if not settings.split_outputs:  # Otherwise the labels are for one of the parts.
        outputs = _with_labels(outputs, graph, settings)
    return Contract(tuple(_with_images(inputs, settings)), tuple(outputs), settings.file_precision)


def with_parts(contract: Contract, graph: Graph, joins: Sequence[Join], settings: GraphSettings) -> Contract:
    """Each of those outputs gives way to its parts, which the graph has."""
    by_name, outputs = {join.name: join for join in joins}, []
    for port in contract.outputs:
        if not (join := by_name.get(port.stored.name)):
            outputs.append(port)
            continue
        axis = (0, 2, 3, 1)[join.axis] if port.channels_last else join.axis
        for name in join.parts:
            spec = _spec(name, graph.outputs[name], graph.dims)
            outputs.append(replace(port, stored=spec, part_of=(join.name, axis)))
    return replace(contract, outputs=tuple(_with_labels(outputs, graph, settings)))


def quantised_contract(contract: Contract, graph: Graph, precision: str) -> Contract:
    def quantised(port: Port, x: Tensor) -> Port:
        if port.stored.dtype != "float32" or x.dtype == "float32":
            return port
        params = QParams.of(x)
        return replace(
            port, stored=replace(port.stored, dtype=x.dtype), scale=params.scale, zero_point=params.zero_point
        )

    inputs = tuple(map(quantised, contract.inputs, graph.inputs.values()))
    return Contract(inputs, tuple(map(quantised, contract.outputs, graph.outputs.values())), precision)


def with_detections_recorded(contract: Contract, detections: Detections | None) -> Contract:
    outputs = list(contract.outputs)
    for place, port in enumerate(outputs):
        if port.labels and detections and detections.head and len(port.labels) != detections.head.classes:
            outputs[place] = replace(port, labels=tuple(filter(None, port.labels)))
            if len(outputs[place].labels) != detections.head.classes:
                raise BadInputError(
                    f"--labels gives {len(port.labels):,} labels, and the {detections.head.layout} head has "
                    f"{detections.head.classes:,} classes.",
                    "Write one line for each class, or check --nms-layout.",
                )
    return replace(contract, outputs=tuple(outputs), detections=detections)


def _spec(name: str, x: Tensor, dims: Dims) -> TensorSpec:
    def entry(size: int) -> int | Dimension | None:
        if not isinstance(size, Size):
            return size
        if size.operator != "dim" or size.operands[0] == OPEN_BATCH:
            return None
        return Dimension.of(size.operands[0], dims[size.operands[0]])

    return TensorSpec(name, tuple(map(entry, x.shape)), x.dtype)


def _with_images(ports: list[Port], settings: GraphSettings) -> list[Port]:
    is_stated = settings.pixel_mean is not None or settings.pixel_std is not None
    from_folder = isinstance(settings.inputs, str | Path) and Path(settings.inputs).is_dir()
    if not (is_stated or settings.pixels or from_folder):
        return ports
    normalisation, rank = settings.normalisation(), max(len(port.stored.shape) for port in ports)
    images = [port for port in ports if len(port.stored.shape) == rank >= 3]
    floats = [
        port for port in images if port.stored.dtype == "float32" and normalisation.fits(port.real.shape)
    ]
    if not floats and (is_stated or not any(port.stored.dtype == "uint8" for port in images)):
        channels = f" of {len(normalisation.mean)} channels" if len(normalisation.mean) > 1 else ""
        raise BadInputError(
            f"The model takes {', '.join(str(port.real) for port in ports)}, and no float image{channels}.",
            "Leave out --pixels, --pixel-mean and --pixel-std, or give those one number for each channel.",
        )
    dtype = "uint8" if settings.pixels else "float32"
    return [
        replace(
            port,
            stored=replace(port.stored, dtype=dtype),
            normalisation=normalisation,
            pixels=settings.pixels,
        )
        if port in floats
        else port
        for port in ports
    ]


def _with_labels(ports: list[Port], graph: Graph, settings: GraphSettings) -> list[Port]:
    """The labels go to the first output with as many scores, or as many channels."""
    if settings.labels is None:
        return ports
    lines = read_labels(settings.labels)
    if settings.nms:
        return [replace(port, labels=lines) if port.stored.name == CLASSES else port for port in ports]
    # After a model's own NMS, boxes look like scores and indices like classes, so only names tell.
    has_nms = any(op.code == SUPPRESSION for op in graph.ops)
    for index, port in enumerate(ports if has_nms else ()):
        if "int" in port.real.dtype and _NAMES_CLASSES.fullmatch(port.stored.name):
            return [*ports[:index], replace(port, labels=lines), *ports[index + 1 :]]
    # An empty line stands for a class with no name only where the count says so.
    for labels in (lines, tuple(filter(None, lines))):
        for index, port in enumerate(ports):
            if has_nms and not _NAMES_SCORES.search(port.stored.name):
                continue
            shape = port.real.unit_shape
            if len(labels) in (
                math.prod(shape[-1:]),
                shape[channel_axis(shape)] if len(shape) == 4 else None,
            ):
                return [*ports[:index], replace(port, labels=labels), *ports[index + 1 :]]
    if has_nms:
        raise BadInputError(
            "--labels needs to know which output of this detector holds the classes, and it gives "
            f"{', '.join(str(port.real) for port in ports)}.",
            "Return them as integers, in a dict under `classes` or `labels`, or leave out --labels.",
        )
    raise BadInputError(
        f"--labels gives {len(labels):,} labels, and the model gives "
        f"{', '.join(str(port.real) for port in ports)}.",
        "Write one line for each class, with none for a header or a background class that the model lacks.",
    )
