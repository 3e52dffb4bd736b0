"""Where an export goes, what it is known to read, and whether it may be written there."""

from collections.abc import Collection, Mapping
from pathlib import Path

from export.backends import Target
from export.backends.naming import c_name, identifier
from qship import BadInputError
from qship.formats.kinds import path_beside
from qship.storage.files import write_atomically
from qship.storage.folders import check_replaceable, replace_folder
from qship.storage.outputs import GENERATED, check_output, model_file
from qship.storage.reads import Reads
from verify.builtin import home_of
from verify.source import Model

_SUFFIXES = {"c": (".c", ".h"), "wasm": (".wasm", ".js", ".d.ts", ".html")}
_ANOTHER_FOLDER = "Choose another output folder."


def destination(target: Target, model: Model, output: Path | None, into_folder: bool = False) -> Path:
    if isinstance(model, Path):
        usual = path_beside(home_of(model), target.suffix)
        if output is None or into_folder or (not target.is_folder and output.is_dir()):
            return usual if output is None else output / usual.name
    elif output is None:
        raise BadInputError("A live module has no file to write beside.", "Give the output path.")
    return output


def main_file(target: Target, model: Path, output: Path) -> Path:
    """The output itself, or the model's .c or .wasm file in a folder that several models may share."""
    if not target.is_folder:
        return output
    name = (c_name if target.name == "c" else identifier)(path_beside(model, "").name)
    return output / (name + f".{target.name}")


def check_destination(target: Target, model: Model, output: Path, reads: Reads) -> None:
    """Before the work. A folder's other files are checked once their names are known."""
    if target.is_folder:
        check_replaceable(output)
        if isinstance(model, Path):
            for path in map(main_file(target, model, output).with_suffix, _SUFFIXES[target.name]):
                check_output(path, GENERATED, reads.files, _ANOTHER_FOLDER)
        return
    check_output(output, model_file(target.name), reads.files)
    if output.suffix.lower() in (".pth", ".pt", ".ckpt", ".safetensors", ".py"):
        raise BadInputError(
            f"The output {output} is named like a checkpoint or its code.",
            f"End its name in {target.suffix}.",
        )


def deliver(
    target: Target,
    output: Path,
    content: bytes | Mapping[str, bytes | str],
    shared: Mapping[str, str],
    outdated: Collection[str],
    reads: Reads,
) -> None:
    if isinstance(content, bytes):
        check_output(output, model_file(target.name), reads.files)
        write_atomically(output, content)
        return
    for name in (*content, *outdated):
        check_output(output / name, GENERATED, reads.files, _ANOTHER_FOLDER)
    replace_folder(output, {**content, **shared}, [name for name in outdated if (output / name).exists()])
