"""A checkpoint file is opened without running anything in it, unless the user allows that."""

import importlib
import io
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

from qship import BadInputError, NotInstalledError, QshipError
from qship.errors import first_line
from qship.loading.companions import SAFE_GLOBALS
from qship.loading.loaded import LoadedModel, spec_of
from qship.loading.pre_zip import MAGIC, read_pre_zip
from qship.loading.user_code import UserCode
from qship.loading.weight_sets import LIMIT_REMEDY, MAX_BYTES
from qship.settings.reading import NOT_NORMALISED
from qship.storage.files import read_head

MAX_PICKLE_BYTES = 50_000_000  # This limits the part that is not tensors.
_AGENT = "Stable-Baselines3"
TRUST_REMEDY = "If you trust its author, add --trust-pickle. Otherwise ask for its state_dict()."


def read_checkpoint(
    path: Path,
    code: UserCode,
    trusted: bool,
    has_class: bool = False,
    vec_normalize: str | None = NOT_NORMALISED,
) -> object:
    """`has_class` asks for the weights alone, where a file describes its network too."""
    head = read_head(path)
    _check_limit(path, "is", path.stat().st_size, MAX_BYTES)
    try:
        # torch.load goes by the name when it gets one, and names cannot be relied on.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if head[8:10] == b'{"':
                from safetensors.torch import load

                return load(file.read())
            if head.startswith(b"PK"):
                kind = _archive_kind(path, file)
                if kind == _AGENT:
                    return _read_agent(path, file, code, trusted, has_class, vec_normalize)
                if kind != "checkpoint":
                    return _read_archive_with_code(path, file, kind, trusted)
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
        "Give a file written by torch.save, a safetensors file, a Stable-Baselines3 archive "
        "or an .onnx file. Unpack other archives first.",
    )


def _check_limit(path: Path, verb: str, size: int, limit: int) -> None:
    if size > limit:
        raise BadInputError(f"{path} {verb} {size:,} bytes, over the limit of {limit:,}.", LIMIT_REMEDY)


def _archive_kind(path: Path, file: BinaryIO) -> str:
    with zipfile.ZipFile(file) as archive:
        sizes = [(entry.filename.split("/", 1)[-1], entry.file_size) for entry in archive.infolist()]
    file.seek(0)
    names = {name for name, _ in sizes}
    _check_limit(path, "unpacks to", sum(size for _, size in sizes), MAX_BYTES)
    pickled = sum(size for name, size in sizes if name.endswith(".pkl") or name == "data")
    _check_limit(path, "holds, beside its tensors,", pickled, MAX_PICKLE_BYTES)
    if "constants.pkl" in names:
        return "TorchScript"
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "torch.export"
    if names >= {"data", "policy.pth"}:
        return _AGENT
    if "data.pkl" not in names:
        raise _foreign(path)
    return "checkpoint"


def _read_agent(
    path: Path, file: BinaryIO, code: UserCode, trusted: bool, has_class: bool, vec_normalize: str | None
) -> object:
    from qship.loading.sb3.archive import read_policy

    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.split("/", 1)[-1]: entry for entry in archive.infolist()}
        description, inner = archive.read(entries["data"]), io.BytesIO(archive.read(entries["policy.pth"]))
    _archive_kind(path, inner)
    weights: Any = _unpickle(path, inner, code, trusted, zipped=True)
    return weights if has_class else read_policy(path, description, weights, code, trusted, vec_normalize)


def _read_archive_with_code(path: Path, file: BinaryIO, kind: str, trusted: bool) -> LoadedModel:
    if not trusted:
        raise BadInputError(f"{path} is a {kind} archive, which runs code when loaded.", TRUST_REMEDY)
    if kind == "TorchScript":
        if not hasattr(torch.jit, "load"):
            raise NotInstalledError(
                f"{path} is TorchScript, which torch {torch.__version__} cannot load.", "Install torch 2.13."
            )
        return LoadedModel(torch.jit.load(file, map_location="cpu"), kind)
    importlib.import_module("torch.ao.quantization.fx._decomposed")  # It defines the ops of PT2E.
    program = torch.export.load(file)
    examples = program.example_inputs[0] if program.example_inputs else ()
    specs = [
        spec_of(str(name), value)
        for name, value in zip(program.graph_signature.user_inputs, examples, strict=False)
        if isinstance(value, torch.Tensor)
    ]
    return LoadedModel(program.module(), kind, tuple(specs))


def _unpickle(path: Path, file: BinaryIO, code: UserCode, trusted: bool, zipped: bool) -> object:
    try:
        with torch.serialization.safe_globals(SAFE_GLOBALS):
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
