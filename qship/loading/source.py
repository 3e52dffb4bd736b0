"""What MODEL and its flags mean, for every command that reads one. Imports nothing heavy."""

import argparse
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from qship import BadInputError
from qship.files import read_head

PRETRAINED = "pretrained"
PRETRAINED_PATH = Path(__file__).parents[2] / "model" / "data" / "pretrained.pth"
PLANES = ("mover", "opponent", "empty", "board", "first", "second", "turn", "ones", "zeros")

FileKind = Literal["checkpoint", "onnx", "tflite"]


@dataclass(frozen=True)
class ModelOptions:
    """How to turn a checkpoint into a network. Each field is the flag of the same name."""

    arch: str | None = None
    arch_args: Mapping[str, Any] | Sequence[Any] | None = None
    key: str | None = None
    input_shapes: Sequence[Sequence[int]] = field(default_factory=tuple)
    input_types: Sequence[str] = field(default_factory=tuple)
    trust_pickle: bool = False
    planes: Sequence[str] = field(default_factory=tuple)
    top_row_first: bool = False
    q_output: str | None = None
    wrapper: str | None = None


def model_path(model: str | os.PathLike[str]) -> Path:
    return PRETRAINED_PATH if model == PRETRAINED else Path(model)


def path_beside(model: Path, suffix: str) -> Path:
    """Where MODEL's exported file goes: `a/net.pth.tar` gives `a/net.tflite`."""
    if model == PRETRAINED_PATH:
        return Path(PRETRAINED + suffix)
    stem = re.sub(r"(\.(pth?|ckpt))?\.[a-z]\w*$", "", model.name, flags=re.IGNORECASE)
    return model.parent / ((stem or model.name) + suffix)


def file_kind(path: Path) -> FileKind:
    """Judged by content where that is certain, since people name files freely."""
    head = read_head(path)
    if head[4:8] == b"TFL3":
        return "tflite"
    if head.startswith((b"PK\x03\x04", b"\x80\x02\x8a")) or head[8:10] == b'{"':
        return "checkpoint"
    # An ONNX file opens with its IR version: field 1, a small number, then another field's tag.
    if path.suffix.lower() == ".onnx" or re.match(rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", head):
        return "onnx"
    if path.suffix.lower() == ".tflite":
        raise BadInputError(f"{path} is not a TFLite file.", "Export or download it again.")
    return "checkpoint"


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading MODEL").add_argument
    add("--arch", metavar="NAME|FILE.py:CLASS", help="a built-in network, or a class or factory function")
    add("--arch-args", type=_json_arguments, metavar="JSON", help="its arguments, as an object or a list")
    add("--key", help="which set of weights to use, in a file with several")
    add("--input-shape", type=_shape, action="append", metavar="1,3,6,7", help="once per input")
    add("--input-type", action="append", metavar="TYPE", help="once per input (default: float32)")
    add("--trust-pickle", action="store_true", help="allow a checkpoint that runs code when loaded")
    add = parser.add_argument_group("a Connect 4 network with another encoding").add_argument
    add("--planes", type=comma_list, metavar="A,B", help=f"its input planes, from: {', '.join(PLANES)}")
    add("--top-row-first", action="store_true", help="its row 0 is the top of the board")
    add("--q-output", metavar="INDEX|NAME", help="which of its outputs scores the columns")
    add("--wrapper", metavar="FILE.py:CLASS", help="your module that takes the network and maps board to Q")


def model_options(args: argparse.Namespace) -> ModelOptions:
    return ModelOptions(
        arch=args.arch,
        arch_args=args.arch_args,
        key=args.key,
        input_shapes=tuple(args.input_shape or ()),
        input_types=tuple(args.input_type or ()),
        trust_pickle=args.trust_pickle,
        planes=tuple(args.planes or ()),
        top_row_first=args.top_row_first,
        q_output=args.q_output,
        wrapper=args.wrapper,
    )


def model_flags(options: ModelOptions) -> list[str]:
    """The command line that gives these options."""
    words = ["--trust-pickle"] * options.trust_pickle + ["--top-row-first"] * options.top_row_first
    values = [
        ("--arch", options.arch),
        ("--arch-args", options.arch_args and json.dumps(options.arch_args)),
        ("--key", options.key),
        *(("--input-shape", ",".join(map(str, shape))) for shape in options.input_shapes),
        *(("--input-type", name) for name in options.input_types),
        ("--planes", ",".join(options.planes)),
        ("--q-output", options.q_output),
        ("--wrapper", options.wrapper),
    ]
    return words + [word for flag, value in values if value for word in (flag, str(value))]


def comma_list(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _json_arguments(text: str) -> Any:
    try:
        if isinstance(value := json.loads(text), dict | list):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"""{text} is not a JSON object or list, such as '{{"width": 32}}'""")


def _shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"[\s,x]+", text.strip("()[], "))
    if not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1,3,6,7")
    return tuple(map(int, sizes))
