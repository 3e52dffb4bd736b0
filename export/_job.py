"""One export from start to end: check the destination, convert, and only then write."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from export._result import Exported
from export._settings import Settings
from export.source import load_model, start_torch
from qship import BadInputError
from qship.files import check_writable, write_atomically
from qship.loading.source import ModelOptions, file_kind, path_beside
from qship.runtimes import RUNTIMES
from qship.workers import Workers

if TYPE_CHECKING:
    from verify.reference import LiveModule

SUFFIXES = {"tflite": ".tflite", "onnx": ".onnx", "c": "_c"}
_RUNTIMES = {"tflite": ("litert",), "onnx": (), "c": ("litert", "micro")}


def destination(
    target: str, model: "Path | LiveModule", output: Path | None, into_folder: bool = False
) -> Path:
    if isinstance(model, Path):
        usual = path_beside(model, SUFFIXES[target])
        if output is None or into_folder or (target != "c" and output.is_dir()):
            return usual if output is None else output / usual.name
    elif output is None:
        raise BadInputError("A live module has no file to write beside.", "Give the output path.")
    return output


def run_export(
    target: str,
    model: "Path | LiveModule",
    output: Path,
    options: ModelOptions,
    settings: Settings,
    workers: Workers,
) -> Exported:
    _check_destination(target, model, output, settings)
    if target == "c" and settings.precision in ("fp16", "int8-weights"):
        raise BadInputError(
            f"TensorFlow Lite Micro lacks {settings.precision}.", "Use --precision fp32 or int8."
        )
    start_torch(model, workers)
    for name in ("onnxruntime", *_RUNTIMES[target]) if settings.verify else ():
        RUNTIMES[name].worker(workers)

    from export._summary import summarise
    from export.pipeline import make_onnx, make_tflite
    from verify.samples import GivenInputs

    given = None if settings.inputs is None else GivenInputs.read(settings.inputs)
    reference = load_model(model, _per_sample(options, settings), workers, given.specs if given else ())
    try:
        converted = (
            make_onnx(reference, settings, given)
            if target == "onnx"
            else make_tflite(reference, settings, given, _RUNTIMES[target])
        )
    finally:
        reference.host.start("close")
    if target == "c":
        from export.backends.micro.sources import write_c_folder

        stem = path_beside(model, "").name if isinstance(model, Path) else reference.name
        return summarise(
            converted, output, reference.engine, *write_c_folder(converted.file, output, stem, workers)
        )
    write_atomically(output, converted.content)
    return summarise(converted, output, reference.engine)


def _check_destination(target: str, model: "Path | LiveModule", output: Path, settings: Settings) -> None:
    if isinstance(model, Path):
        file_kind(model)
    for source in (model, settings.inputs):
        if isinstance(source, Path) and source.exists() and output.exists() and output.samefile(source):
            raise BadInputError(f"The output would overwrite {source}.", "Choose another path with -o.")
    if target != "c" and output.suffix.lower() in (".pth", ".pt", ".ckpt", ".safetensors", ".py"):
        raise BadInputError(
            f"The output {output} is named like a checkpoint or its code.",
            f"End its name in {SUFFIXES[target]}.",
        )
    check_writable(output / "README" if target == "c" else output)


def _per_sample(options: ModelOptions, settings: Settings) -> ModelOptions:
    """With --batch, the first size in --input-shape is only an example."""
    if settings.batch is None or len({tuple(shape[:1]) for shape in options.input_shapes}) != 1:
        return options
    return replace(options, input_shapes=[(1, *shape[1:]) for shape in options.input_shapes])
