"""Telling one kind of model file from another. Imports nothing heavy."""

import re
from pathlib import Path
from typing import Literal

from qship.errors import BadInputError
from qship.formats.hub import Repository, config_of, is_hub_model
from qship.storage.files import read_head

FileKind = Literal["checkpoint", "onnx", "tflite"]


def path_beside(model: Path, suffix: str) -> Path:
    """Name MODEL's exported file: `a/net.pth.tar` gives `a/net.tflite`."""
    if repository := Repository.named_by(model):
        return Path(repository.name.rpartition("/")[2] + suffix)
    if config_of(model):
        folder = model if model.name.strip(".") else model.resolve()
        return folder.with_name(folder.name + suffix)
    stem = re.sub(r"(\.(pth?|ckpt))?\.[a-z]\w*$", "", model.name, flags=re.IGNORECASE)
    return model.parent / ((stem or model.name) + suffix)


def file_kind(path: Path) -> FileKind:
    """Judge by content where that is certain, since people name files freely."""
    if is_hub_model(path):
        return "checkpoint"
    if kind := kind_by_content(read_head(path)):
        return kind
    if path.suffix.lower() == ".tflite":
        raise BadInputError(f"{path} is not a TFLite file.", "Export or download it again.")
    return "onnx" if path.suffix.lower() == ".onnx" else "checkpoint"


def kind_by_content(head: bytes) -> FileKind | None:
    if head[4:8] == b"TFL3":
        return "tflite"
    if head.startswith((b"PK\x03\x04", b"\x80\x02\x8a")) or head[8:10] == b'{"':
        return "checkpoint"
    # An ONNX file opens with its IR version: field 1, a small number, then another field's tag.
    return "onnx" if re.match(rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", head) else None
