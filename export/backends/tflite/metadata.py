"""TFLite's standard metadata, from which MediaPipe and Android's libraries take labels and normalisation.

A table is given as its fields by slot, numbered as in `metadata_schema.fbs`.
"""

import io
import zipfile
from typing import Any

import flatbuffers
import numpy as np

from export.backends.tflite.mediapipe import would_be_misread
from qship.formats.contract import Contract, Normalisation, Port, channel_axis
from qship.formats.tflite_file import labels_entry
from qship.formats.tflite_metadata import AXIS_LABELS, NORMALISATION

Table = dict[int, Any]
_FEATURES, _IMAGE = 1, 2  # ContentProperties
_COLOUR_SPACES = {3: 1, 1: 2}  # RGB and GRAYSCALE, by the number of channels.


def standard_metadata(contract: Contract) -> bytes | None:
    """None if there is nothing to say."""
    described = any(port.labels or port.normalisation for port in (*contract.inputs, *contract.outputs))
    if not (described or any(x.stored.dtype == "uint8" and would_be_misread(x) for x in contract.inputs)):
        return None
    inputs = list(map(_input, contract.inputs))
    outputs = [_output(port, index) for index, port in enumerate(contract.outputs)]
    model = {1: f"Written by qship in {contract.precision}.", 3: [{2: inputs, 3: outputs}], 7: "1.0.0"}
    builder = flatbuffers.Builder(1024)
    builder.Finish(_packed(builder, model), file_identifier=b"M001")
    return bytes(builder.Output())


def with_label_files(content: bytes, contract: Contract) -> bytes:
    """They follow the flatbuffer as a zip archive, which runtimes never look at."""
    if not any(port.labels for port in contract.outputs):
        return content
    file = io.BytesIO(content)
    file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file, "w") as archive:
        for index, port in enumerate(contract.outputs):
            if port.labels:  # A bare ZipInfo has a fixed date, so that equal exports give equal bytes.
                archive.writestr(zipfile.ZipInfo(labels_entry(index)), "\n".join([*port.labels, ""]))
    return file.getvalue()


def _input(port: Port) -> Table:
    """MediaPipe refuses an input that is marked as features, and takes one without a mark for an image."""
    shape, table = port.real.unit_shape, _tensor(port)
    if (
        len(shape) == 4
        and (port.normalisation or port.stored.dtype == "uint8")
        and not would_be_misread(port)
    ):
        table[3] = {0: _IMAGE, 1: {0: _COLOUR_SPACES.get(shape[channel_axis(shape)], 0)}}
    if port.normalisation:
        # These tell a client what to do first, which for raw pixels is nothing.
        asked = Normalisation((0,), (1,)) if port.pixels else port.normalisation
        mean, std = np.array([asked.mean, asked.std], np.float32)
        table[4] = [{0: NORMALISATION, 1: {0: mean, 1: std}}]
    return table


def _output(port: Port, index: int) -> Table:
    return _tensor(port) | ({6: [{0: labels_entry(index), 2: AXIS_LABELS}]} if port.labels else {})


def _tensor(port: Port) -> Table:
    return {0: port.stored.name, 1: port.terms, 3: {0: _FEATURES, 1: {}}}


def _packed(builder: Any, value: Any) -> int:
    """Whole numbers are the schema's enums, which take a byte."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_packed(builder, each) for each in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {slot: _packed(builder, each) for slot, each in value.items() if not isinstance(each, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for slot, each in value.items():
        if slot in children:
            builder.PrependUOffsetTRelativeSlot(slot, children[slot], 0)
        else:
            builder.PrependUint8Slot(slot, each, 0)
    return builder.EndObject()
