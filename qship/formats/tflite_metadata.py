"""TFLite's standard metadata, in which other makers' files state their normalisation and their labels.

A field is read by its slot, numbered as in `metadata_schema.fbs`.
"""

import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from qship.arrays import Array
from qship.formats.contract import Contract, Normalisation, Port

STANDARD_ENTRY = "TFLITE_METADATA"
NORMALISATION = 1  # In the union ProcessUnitOptions.
AXIS_LABELS = 2  # In the enum AssociatedFileType.


def with_standard_metadata(contract: Contract, metadata: bytes, files: Mapping[str, list[str]]) -> Contract:
    """`files` holds the lines of each attached file. Damaged metadata is passed over, as runtimes do."""
    with suppress(struct.error, TypeError, ValueError, IndexError):
        main = _tables(Table(metadata, struct.unpack_from("<I", metadata)[0]), 3)[0]
        inputs = [_with_normalisation(*pair) for pair in zip(contract.inputs, _tables(main, 2), strict=True)]
        contract = replace(contract, inputs=tuple(inputs))
        outputs = [_with_labels(*x, files) for x in zip(contract.outputs, _tables(main, 3), strict=True)]
        contract = replace(contract, outputs=tuple(outputs))
    return contract


def _with_normalisation(port: Port, tensor: Table) -> Port:
    """An input of plain integers takes its pixels as they are."""
    if port.real.dtype != "float32" or len(port.real.shape) != 4:
        return port
    for unit in _of_kind(_tables(tensor, 4), 0, NORMALISATION):
        options = Table(unit.Bytes, unit.Indirect(unit.Pos + _offset(unit, 1)))
        mean, std = np.broadcast_arrays(_floats(options, 0), _floats(options, 1))
        found = Normalisation(*(tuple(float(str(x)) for x in each) for each in (mean, std)))
        if np.isfinite([mean, std]).all() and std.min() > 0 and found.fits(port.real.shape):
            return replace(port, normalisation=found)
    return port


def _with_labels(port: Port, tensor: Table, files: Mapping[str, list[str]]) -> Port:
    for file in _of_kind(_tables(tensor, 6), 2, AXIS_LABELS):
        labels = files.get(file.String(file.Pos + _offset(file, 0)).decode(), [])
        if port.stored.shape[-1:] == (len(labels),):
            return replace(port, labels=tuple(label.strip() for label in labels))
    return port


def _offset(table: Table, slot: int) -> int:
    """It is 0 where the field is absent."""
    return table.Offset(4 + 2 * slot)


def _tables(table: Table, slot: int) -> list[Table]:
    if not (offset := _offset(table, slot)):
        return []
    start = table.Vector(offset)
    return [Table(table.Bytes, table.Indirect(start + 4 * at)) for at in range(table.VectorLen(offset))]


def _of_kind(tables: list[Table], slot: int, kind: int) -> Iterator[Table]:
    return (x for x in tables if x.GetSlot(4 + 2 * slot, 0, number_types.Uint8Flags) == kind)


def _floats(table: Table, slot: int) -> Array:
    if not (offset := _offset(table, slot)):
        raise ValueError("a normalisation lacks its values")
    return table.GetVectorAsNumpy(number_types.Float32Flags, offset)
