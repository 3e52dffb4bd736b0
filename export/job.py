"""One export from start to end: check the destination, convert, and only then write."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from export.backends import Target
from export.destination import check_destination, deliver
from qship import BadInputError, CheckFailedError
from qship.formats.kinds import file_kind, path_beside
from qship.processes.workers import Workers
from qship.results import Exported
from qship.runtimes import RUNTIMES
from qship.settings.exporting import ExportSettings, GraphSettings
from qship.settings.paths import named_paths
from qship.settings.precision import PRESETS
from qship.settings.shapes import InputShape
from qship.storage.folders import members_of
from qship.storage.reads import Reads, note_read, recording
from qship.terminal.console import progress
from verify.completing import completed
from verify.source import Model, start_torch

if TYPE_CHECKING:
    from export.backends.interface import Backend
    from export.pipeline import Conversion
    from verify.reference import Reference

EXACT_SAMPLES = 256
ROUNDED_SAMPLES = 1024  # A share of changed decisions needs more samples than a largest error does.


@dataclass(frozen=True)
class Built:
    exported: Exported
    reads: Reads
    # By name, as they were written, whatever another process has done since.
    files: Mapping[str, bytes | str]
    choice: Mapping[str, Any] = field(default_factory=dict)  # The settings that a search chose.


def run_export(
    target: Target, model: Model, output: Path, settings: ExportSettings, workers: Workers
) -> Exported:
    return build(target, model, output, settings, workers).exported


def build(
    target: Target,
    model: Model,
    output: Path,
    settings: ExportSettings,
    workers: Workers,
    outdated: Sequence[str] = (),
) -> Built:
    """`outdated` are files in the output folder that this model's last build wrote."""
    with recording() as reads:
        for path in named_paths(settings):
            for file in members_of(path, counted_suffixes(settings, path)) if path.is_dir() else [path]:
                note_read(file)
        start_torch(model, workers)
        check_destination(target, model, output, reads)
        if isinstance(settings, GraphSettings) and settings.labels:
            from qship.formats.labels import read_labels

            read_labels(settings.labels)  # A fault in them should not wait for the conversion.
        backend = target.backend(completed(model, settings, workers))
        with open_conversion(model, backend, workers, output) as (reference, conversion):
            converted = conversion.run()

            from export.summary import summarise

            with progress("Preparing the output"):
                handover = backend.hand_over(converted.file, replace(conversion.job, outdated=outdated))
    exported = summarise(converted, output, backend.size(converted.file), reference.engine, handover.rows)
    content = handover.content
    deliver(target, output, content, handover.shared, [*handover.outdates, *outdated], reads)
    files = {output.name: content} if isinstance(content, bytes) else content
    return Built(exported, reads, files, converted.choice)


def counted_suffixes(settings: ExportSettings, folder: Path) -> Collection[str]:
    """Of a folder of samples, only the pictures or the sounds count. Of any other, all files do."""
    from verify.images import SUFFIXES
    from verify.readers import SOUNDS, sound_files

    if not isinstance(settings.inputs, str | Path) or folder != Path(settings.inputs):
        return ()
    return SOUNDS if sound_files(folder) else SUFFIXES


@contextmanager
def open_conversion(
    model: Model, backend: "Backend", workers: Workers, output: Path = Path()
) -> Iterator[tuple["Reference", "Conversion"]]:
    """The source is resolved here, once."""
    settings = per_sample(backend.settings)
    if isinstance(model, Path) and file_kind(model) not in backend.takes:
        raise BadInputError(
            f"{model} is exported already.", "MODEL is the checkpoint or ONNX file that it came from."
        )
    start_torch(model, workers)
    if settings.verify:
        for name in ("onnxruntime", *backend.runtimes):
            RUNTIMES[name].worker(workers)

    from export.admission import admit_tflite
    from export.pipeline import Conversion
    from verify.evidence import Demand
    from verify.opening import open_evidence

    precision, pixels = settings.file_precision, isinstance(settings, GraphSettings) and settings.pixels
    demand = Demand(
        precision,
        ROUNDED_SAMPLES if PRESETS[precision].is_rounded else EXACT_SAMPLES,
        calibrates=True,
        pixels=pixels,
    )
    if isinstance(model, Path) and file_kind(model) == "tflite":
        file = admit_tflite(model, backend)
        demand = Demand(file.precision, EXACT_SAMPLES, ports=file.contract.inputs)
    try:
        reference, evidence = open_evidence(model, settings, workers, demand)
    except CheckFailedError:  # A state that grows without end rules out integers, and nothing else.
        if getattr(settings, "precision", "") != "auto":
            raise
        reference, evidence = open_evidence(
            model, settings, workers, replace(demand, precision="int8-weights")
        )
    name = path_beside(model, "").name if isinstance(model, Path) else reference.name
    try:
        yield reference, Conversion(reference, evidence, backend, name, output)
    finally:
        reference.close()


def per_sample(settings: ExportSettings) -> ExportSettings:
    """With --batch, the first size in --input-shape is only an example."""
    firsts = {tuple(shape[:1]) for shape in settings.input_shapes}
    if settings.batch is None or len(firsts) != 1 or () in firsts:
        return settings
    return replace(settings, input_shapes=[InputShape.of(x, (1, *x[1:])) for x in settings.input_shapes])
