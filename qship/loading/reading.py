"""Opening a checkpoint file without running anything in it, unless the user allows that."""

import pickle
import re
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import nn

from qship import BadInputError, NotInstalledError, QshipError
from qship.errors import first_line
from qship.files import read_head
from qship.loading.input_specs import spec_of
from qship.loading.pre_zip import MAGIC, read_pre_zip
from qship.loading.user_code import UserCode
from qship.signature import TensorSpec

MAX_BYTES = 2_000_000_000  # For the file and for what it unpacks to. ONNX and TFLite end at 2 GB too.
MAX_PICKLE_BYTES = 50_000_000  # The part that is not tensors.
LIMIT_REMEDY = "Save the network's state_dict() alone."
TRUST_REMEDY = "If you trust its author, add --trust-pickle. Otherwise ask for its state_dict()."

# Harmless companions of weights. Their values are never needed, so they load as placeholders.
_IGNORED_GLOBALS = [
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"{module}.{kind}Path" for module in ("pathlib", "pathlib._local") for kind in ("Posix", "Windows")),
    *(f"datetime.{name}" for name in ("date", "datetime", "timedelta", "timezone")),
    *(f"builtins.{name}" for name in ("dict", "float", "frozenset", "int", "list", "range", "slice")),
    "numpy.dtype",
    "numpy.ndarray",
    "argparse.Namespace",
    "types.SimpleNamespace",
    "torch.torch_version.TorchVersion",
]


class _Placeholder:
    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


_SAFE_GLOBALS: list[Any] = [
    *((_Placeholder, name) for name in _IGNORED_GLOBALS),
    (lambda *_: {}, "collections.defaultdict"),
    (lambda *_: [], "collections.deque"),
    *(
        (lambda *_: {}, f"{package}.utilities.{module}.AttributeDict")
        for package in ("lightning.fabric", "lightning_fabric", "lightning.pytorch", "pytorch_lightning")
        for module in ("data", "parsing")
    ),
]


@dataclass(frozen=True)
class Program:
    """A file that holds the network's code as well as its weights."""

    module: nn.Module
    kind: str
    example_inputs: tuple[TensorSpec, ...] = ()


def read_checkpoint(path: Path, code: UserCode, trusted: bool) -> object:
    head = read_head(path)
    _check_limit(path, "is", path.stat().st_size, MAX_BYTES)
    try:
        # torch.load goes by the name when it gets one, and names cannot be relied on.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if head[8:10] == b'{"':
                from safetensors.torch import load

                return load(file.read())
            if head.startswith(b"PK"):
                kind = _archive_kind(path)
                if kind != "checkpoint":
                    return _read_program(path, file, kind, trusted)
            elif MAGIC not in head[:32]:
                raise _foreign(path)
            return _unpickle(path, file, code, trusted, zipped=head.startswith(b"PK"))
    except QshipError:
        raise
    except Exception as error:
        raise BadInputError(
            f"{path} is cut short or damaged ({first_line(error, 100)}).", "Save or download it again."
        ) from error


def _foreign(path: Path) -> BadInputError:
    return BadInputError(
        f"{path} is not a PyTorch checkpoint.",
        "Give a file written by torch.save, a safetensors file or an .onnx file. Unpack archives first.",
    )


def _check_limit(path: Path, verb: str, size: int, limit: int) -> None:
    if size > limit:
        raise BadInputError(f"{path} {verb} {size:,} bytes, over the limit of {limit:,}.", LIMIT_REMEDY)


def _archive_kind(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        sizes = [(entry.filename.split("/", 1)[-1], entry.file_size) for entry in archive.infolist()]
    names = {name for name, _ in sizes}
    _check_limit(path, "unpacks to", sum(size for _, size in sizes), MAX_BYTES)
    pickled = sum(size for name, size in sizes if name.endswith(".pkl"))
    _check_limit(path, "holds, beside its tensors,", pickled, MAX_PICKLE_BYTES)
    if "constants.pkl" in names:
        return "TorchScript"
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "torch.export"
    if "data.pkl" not in names:
        raise _foreign(path)
    return "checkpoint"


def _read_program(path: Path, file: BinaryIO, kind: str, trusted: bool) -> Program:
    if not trusted:
        raise BadInputError(f"{path} is a {kind} archive, which runs code when loaded.", TRUST_REMEDY)
    if kind == "TorchScript":
        if not hasattr(torch.jit, "load"):
            raise NotInstalledError(
                f"{path} is TorchScript, which torch {torch.__version__} cannot load.", "Install torch 2.13."
            )
        return Program(torch.jit.load(file, map_location="cpu"), kind)
    program = torch.export.load(file)
    examples = program.example_inputs[0] if program.example_inputs else ()
    specs = [
        spec_of(str(name), value)
        for name, value in zip(program.graph_signature.user_inputs, examples, strict=False)
    ]
    return Program(program.module(), kind, tuple(specs))


def _unpickle(path: Path, file: BinaryIO, code: UserCode, trusted: bool, zipped: bool) -> object:
    try:
        with torch.serialization.safe_globals(_SAFE_GLOBALS):
            return torch.load(file, map_location="cpu", weights_only=True) if zipped else read_pre_zip(file)
    except pickle.UnpicklingError as error:
        refusal = str(error)
    if not trusted:
        name = re.search(r"GLOBAL ([\w.]+)", refusal)
        what = f"a pickled {name[1]}" if name else "pickled data other than weights"
        raise BadInputError(f"{path} holds {what}, and loading that can run code.", TRUST_REMEDY)
    file.seek(0)
    remedy = "Name the file that defines its classes with --arch FILE.py:CLASS."
    with code.running(f"unpickling {path}", remedy), code.standing_in_for_main():
        return torch.load(file, map_location="cpu", weights_only=False)
