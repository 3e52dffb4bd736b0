"""What the pipeline asks of a back end."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from export.capture.attempts import Allowed, OnNetwork
from export.capture.findings import Ranges
from export.ir.graph import Graph
from export.passes import Pass
from export.quantise import QuantiserTarget
from qship.arrays import Array
from qship.formats.contract import Contract
from qship.formats.model_file import ModelFile
from qship.processes.workers import Workers
from qship.settings.exporting import ExportSettings
from verify.samples import Samples

Row = tuple[str, str]  # A label and its text, in the summary.


@dataclass(frozen=True)
class Job:
    """What a back end may use beside the graph."""

    name: str  # The model's name, as the user wrote it.
    output: Path
    workers: Workers
    examples: Callable[[int], list[Array]]  # It gives that many real inputs, stacked.
    tokenizer: Callable[[], str] = str  # It gives a text model's tokenizer.json, or no text.
    outdated: Sequence[str] = ()  # Files in `output` that are replaced or removed, whatever name they bear.


@dataclass(frozen=True)
class Handover:
    content: bytes | Mapping[str, bytes | str]  # A file, or a folder's files by relative path.
    rows: Sequence[Row] = ()
    outdates: Sequence[str] = ()  # Files of an earlier export into that folder, which must not stay.
    # Files of the whole folder, which the back end has found free to write. No lock follows them.
    shared: Mapping[str, str] = field(default_factory=dict)


class Backend:
    """Its constructor refuses settings that it cannot serve, before any work is done."""

    kind: ClassVar[str]  # The gate runs a file of this kind, and such a source is not converted.
    runtimes: tuple[str, ...]  # The gate runs the file on these.
    takes: ClassVar[tuple[str, ...]] = ("checkpoint", "onnx")  # The kinds of MODEL.
    takes_variants: ClassVar[bool] = False  # Whether it can hold one graph for each of a few sizes.
    opens_batch: ClassVar[bool] = False  # Whether the batch is dynamic unless --batch says otherwise.
    most_unrolled: int = 1  # A loop of no more steps than this is unrolled.

    def __init__(self, settings: ExportSettings) -> None:
        self.settings = settings

    def admit(self, file: ModelFile) -> None:
        """Refuse a TFLite file, given as MODEL, that is damaged or that the target cannot serve."""

    def capture(self, on_network: OnNetwork, allowed: Allowed | None, ranges: Ranges) -> ModelFile | None:
        """A back end may go its own way from PyTorch to a file, in place of PyTorch's exporters."""
        return None

    def adopt(self, file: ModelFile, job: Job, samples: Samples) -> tuple[ModelFile, Counter[str]]:
        """Gives a source of its own kind as it is to be handed over, and a count of what was changed."""
        return file, Counter()

    def passes(self) -> Sequence[Pass]:
        """These make a lowered graph legal for the target, and then optimise it."""
        raise NotImplementedError

    def quantiser_target(self, workers: Workers) -> QuantiserTarget:
        """Says how graphs are run for calibration, and how integer ops are built for the target."""
        raise NotImplementedError

    def write(self, graph: Graph, contract: Contract, job: Job) -> ModelFile:
        raise NotImplementedError

    def check(self, file: ModelFile, job: Job) -> None:
        """Refuse what can be seen without running the file."""

    def size(self, file: ModelFile) -> int:
        """Gives the bytes that --max-size bounds."""
        return file.size

    def hand_over(self, file: ModelFile, job: Job) -> Handover:
        """Gives what is written, once the file has passed the gate."""
        return Handover(file.content)

    def reopen(self, output: Path) -> ModelFile:
        """Recovers the file that the gate ran from what was written."""
        return ModelFile.read(output)

    def ram(self, file: ModelFile, output: Path) -> int | None:
        """Gives the bytes that --max-ram bounds, for an output that was written."""
        return None
