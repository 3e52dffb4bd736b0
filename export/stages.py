"""One try at a file: lower -> optimise -> quantise -> back end -> gate. Nothing here writes it."""

import gc
from collections import Counter
from dataclasses import dataclass, replace
from itertools import zip_longest

from export.backends.interface import Backend, Job
from export.choosing import (
    TooLargeError,
    has_precision,
)
from export.converted import Converted
from export.gate import pass_gate
from export.ir.graph import Graph
from export.ir.printer import GraphDump, Observer, ignore
from export.ir.sizes import OPEN_BATCH, OPEN_BATCH_SIZES
from export.lowering import lower
from export.lowering.from_tflite import read_graph
from export.quantise import Quantiser, smaller_precision
from export.quantise.arrived import with_rounded_inputs
from export.quantise.contract import with_detections_recorded
from export.variants import LoweredVariants
from qship import BadInputError, CheckFailedError
from qship.dimensions import Dimension
from qship.formats.contract import Contract
from qship.formats.model_file import ModelFile
from qship.formats.onnx_file import record_contract
from qship.formats.signature import Signature
from qship.processes.memory import release_freed_memory
from qship.settings.exporting import Batch, ExportSettings, GraphSettings
from qship.settings.precision import PRESETS
from qship.terminal.console import note, progress
from verify.evidence import NARROW_THE_RANGE, Evidence
from verify.reference import Reference
from verify.verdict import RANDOM_INPUTS


@dataclass(frozen=True)
class Stages:
    """Takes a captured model through one back end. Another try is a copy with other fields."""

    reference: Reference
    evidence: Evidence
    backend: Backend
    job: Job
    batch: Batch | None
    variants: LoweredVariants | None = None
    input_steps: int = 0  # If it is not 0, layers round their inputs as a dynamic model's own do.
    is_retry: bool = False  # Whether a search or a remedy chose the settings.

    @property
    def settings(self) -> ExportSettings:
        return self.backend.settings

    def checked(self, source: ModelFile) -> Converted:
        backend = self.backend
        if source.kind == backend.kind and getattr(self.settings, "dump_ir", False):
            note("--dump-ir prints nothing, since this TFLite file does not pass through qship's compiler.")
        if source.kind == backend.kind == "onnx" and source.contract != self._completed(source.contract):
            record_contract(model := source.onnx_with_weights(), self._completed(source.contract))
            source = ModelFile.of_onnx(model, source.path)
        converted = self._adopt(source) if source.kind == backend.kind else self._convert(source)
        converted.limits = self._narrowed_inputs(converted.file)
        backend.check(converted.file, self.job)
        self._check_size(converted.file, "A file with a lower --precision is smaller.")
        if self.settings.verify:
            if converted.file.is_large:
                gc.collect()  # The graph has cycles, and holds the weights.
            release_freed_memory()
            is_changed = (source.kind, source.precision) != (converted.file.kind, converted.file.precision)
            is_alike = not (self.variants or self.input_steps)  # Whether the ONNX form computes the same.
            is_between = is_changed and source is not self.reference.file and is_alike
            converted.verdict = pass_gate(
                self.reference,
                converted.file,
                backend.runtimes,
                source if is_between else None,
                self.evidence,
                self.settings,
                explains=not self.is_retry,
            )
            converted.warnings = list(dict.fromkeys(converted.warnings + converted.verdict.warnings))
        if self.settings.strict and converted.warnings:
            cause = "\n  ".join(["--strict allows no warning, so nothing was written:", *converted.warnings])
            raise CheckFailedError(cause)
        return converted

    def _adopt(self, source: ModelFile) -> Converted:
        with progress("Quantising"):
            file, notes = self.backend.adopt(source, self.job, self.evidence.calibration)
        is_a_trial = file.contract.calibration and not source.contract.calibration
        return Converted(file, notes, [RANDOM_INPUTS] if is_a_trial else [])

    def _convert(self, source: ModelFile) -> Converted:
        settings, backend = self.settings, self.backend
        assert isinstance(settings, GraphSettings)
        observe: Observer = GraphDump() if settings.dump_ir else ignore
        if source.tflite:  # It is lowered and quantised already.
            observe("reading", graph := read_graph(source))
            return Converted(backend.write(graph, self._completed(source.contract), self.job))
        with progress("Converting"):
            graph, rewritten = self.lower(source, settings, observe)
        release_freed_memory()
        target, calibration = backend.quantiser_target(self.job.workers), self.evidence.calibration
        with progress("Quantising"):
            arrived_as = "int8-dynamic" if self.stays_dynamic(source, settings) else ""
            if self.input_steps:
                graph, arrived_as = with_rounded_inputs(graph, self.input_steps), "int8-weights"
            quantiser = Quantiser(graph, settings, calibration, target, self.evidence.states)
            quantised = quantiser.at(settings, arrived_as)
        observe("quantising", quantised.graph)
        contract = with_detections_recorded(self._completed(quantised.contract), self.reference.detections)
        if quantised.calibrated and PRESETS[contract.precision].is_integer:
            self.require_real_samples(contract.precision)
            contract = replace(contract, calibration="" if calibration.is_real else "random")
        with progress("Writing"):
            file = backend.write(quantised.graph, contract, self.job)
        if settings.max_size and backend.size(file) > settings.max_size and not self.is_retry:
            self._check_size(file, smaller_precision(graph, settings, calibration, target, self._size_of))
        with progress("Finding the layers that cost most"):
            costly = quantised.costly_layers() if settings.verify and not self.is_retry else ""
        warnings = [RANDOM_INPUTS] if contract.calibration else []
        return Converted(file, quantised.notes + rewritten, warnings, costly)

    def _completed(self, contract: Contract) -> Contract:
        places, settings = contract.output_places, self.settings
        pairs = (replace(pair, output=places[pair.output][0]) for pair in self.evidence.pairs)
        return replace(contract, states=tuple(pairs)).made_with(settings.pinned, settings.only_outputs)

    def stays_dynamic(self, source: ModelFile, settings: GraphSettings) -> bool:
        """Such a model rounds in PyTorch or ONNX too, so a float file could only be larger."""
        if source.precision != "int8-dynamic" or settings.preset.has_integer_weights:
            return False
        if not has_precision(self.backend, source.precision):
            raise BadInputError(
                "The model is dynamically quantised, and TensorFlow Lite Micro has no such layers.",
                "Add --standalone, or use --precision int8 with real --inputs.",
            )
        return True

    def _size_of(self, graph: Graph, contract: Contract) -> int:
        return self.backend.size(self.backend.write(graph, contract, self.job))

    def require_real_samples(self, precision: str) -> None:
        origin, advice = self.evidence.calibration.origin, self.evidence.advice
        if origin in ("stated", "guessed"):
            lack = (
                "a range does not say where in it the inputs lie" if origin == "stated" else "there are none"
            )
            raise BadInputError(
                f"{precision} fits its scales to real samples, and {lack}.",
                "Give them with --inputs FILE.npz, FILE.py:FUNCTION or a folder of images. "
                "--precision int8-weights needs none, and --inputs random only tries size and speed."
                + ("" if advice == NARROW_THE_RANGE else f" {advice}"),
            )

    def lower(
        self, source: ModelFile, settings: GraphSettings, observe: Observer
    ) -> tuple[Graph, Counter[str]]:
        if self.variants:
            observe("joining the variants", self.variants.graph)
            return self.variants.graph, self.variants.notes
        return self.lower_at(source, self.reference.signature, observe)

    def lower_at(
        self, source: ModelFile, signature: Signature, observe: Observer
    ) -> tuple[Graph, Counter[str]]:
        settings = self.settings
        assert isinstance(settings, GraphSettings)
        dims = {name: each.sizes for name, each in signature.dims.items()}
        shapes = [
            [size.name if isinstance(size, Dimension) else size or 1 for size in spec.shape]
            for spec in signature.inputs
        ]
        if self.batch == "dynamic":
            dims[OPEN_BATCH] = OPEN_BATCH_SIZES
        if self.batch:
            shapes = [[OPEN_BATCH if self.batch == "dynamic" else self.batch, *x[1:]] for x in shapes]
        return lower(
            source.onnx_with_weights(),
            shapes,
            dims=dims,
            ranges=self.evidence.spans,
            channels_last=settings.channels_last,
            most_unrolled=self.backend.most_unrolled,
            passes=self.backend.passes(),
            observe=observe,
        )

    def _narrowed_inputs(self, file: ModelFile) -> str:
        stored = {spec.name: spec.dtype for spec in file.signature.inputs}
        specs = self.reference.signature.inputs
        names = [
            spec.name
            for spec, span in zip_longest(specs, self.evidence.families[0].ranges)
            if (spec.dtype, stored.get(spec.name), span) == ("int64", "int32", None)
        ]
        return f"{', '.join(names)} must stay within ±2,147,483,647: the file takes int32" if names else ""

    def _check_size(self, file: ModelFile, remedy: str) -> None:
        size, most = self.backend.size(file), self.settings.max_size
        if most and size > most:
            error = TooLargeError(
                f"The file takes {size:,} bytes, over --max-size {most:,}, so nothing was written.", remedy
            )
            error.size = size
            raise error
