"""source -> capture -> lower -> optimise -> quantise -> back end -> gate. Nothing here writes a file."""

import copy
import gc
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from export.admission import choose_batch, require_able_target
from export.backends.interface import Backend, Job
from export.capture.attempts import Allowed, CaptureMismatchError, MixesSamplesError, with_each_exporter
from export.capture.findings import Route
from export.choosing import (
    Rounding,
    TooLargeError,
    has_precision,
    needs_calibration,
    require_kept_precisions,
    smallest_passing,
    tried_remedy,
)
from export.converted import Converted
from export.gate import RoundingError, pass_gate
from export.ir.graph import Graph
from export.ir.printer import GraphDump, Observer, ignore
from export.ir.sizes import OPEN_BATCH, OPEN_BATCH_SIZES
from export.lowering import lower
from export.lowering.from_tflite import read_graph
from export.quantise import Quantiser, smaller_precision
from export.quantise.arrived import with_rounded_inputs
from export.quantise.contract import with_detections_recorded
from export.rehearsal import Rehearsal
from export.search import Search
from export.sides import with_sides
from export.variants import LoweredVariants, lower_variants, may_take_variants
from qship import BadInputError, CheckFailedError, QshipError
from qship.arrays import Array
from qship.dimensions import Dimension
from qship.formats.contract import Contract
from qship.formats.model_file import ModelFile
from qship.formats.onnx_detections import with_detections
from qship.formats.onnx_file import record_contract
from qship.formats.onnx_subgraphs import nodes_in
from qship.formats.signature import Signature
from qship.processes.memory import release_freed_memory
from qship.settings.exporting import GraphSettings
from qship.settings.precision import PRESETS
from qship.terminal.console import note, progress
from verify.evidence import NARROW_THE_RANGE, Evidence
from verify.reference import Reference
from verify.verdict import RANDOM_INPUTS


class Conversion:
    """Takes one model through one back end."""

    def __init__(
        self, reference: Reference, evidence: Evidence, backend: Backend, name: str, output: Path
    ) -> None:
        self._reference, self._evidence, self._backend = reference, evidence, backend
        self._settings = backend.settings
        self._input_steps = 0  # If it is not 0, layers round their inputs as a dynamic model's own do.
        self._is_retry = False  # Whether a search or a remedy chose the settings.
        self._variants: LoweredVariants | None = None
        require_able_target(reference, backend)
        self._batch = choose_batch(reference, self._backend)
        self.job = Job(name, output, reference.workers, self._examples, self._tokenizer)

    def run(self) -> Converted:
        try:
            return self._in_one_graph()
        except QshipError as error:
            if not may_take_variants(error, self._reference, self._backend):
                raise

        def lower_at(source: ModelFile, signature: Signature) -> tuple[Graph, Counter[str]]:
            return self._lower_at(self._as_detector(source, signature), signature, observe=ignore)

        self._variants = lower_variants(
            self._reference, self._evidence, self._backend, self._on_network, lower_at
        )
        return self._finish(self._variants.source)

    def _in_one_graph(self) -> Converted:
        reference, evidence = self._reference, self._evidence
        require_kept_precisions(self._backend)
        has_scales = reference.is_rounded_already or reference.traits.may_have_scales
        if needs_calibration(self._backend) and not has_scales:
            self._require_real_samples(self._settings.file_precision)
        allowed = evidence.families[0].first if evidence.is_bounded else None
        if captured := self._backend.capture(self._on_network, allowed, evidence.ranges):
            return self._finish(captured)
        if reference.file:
            return self._finish(reference.file)
        try:
            return self._capture(allowed)
        except MixesSamplesError:
            if self._settings.batch is not None:
                raise
        reference.takes_batches = False
        self._batch = choose_batch(reference, self._backend)
        return self._capture(allowed)

    def _capture(self, allowed: Allowed | None) -> Converted:
        evidence, is_fitted = self._evidence, PRESETS[self._settings.file_precision].has_integer_weights

        def try_sides(routes: list[Route]) -> None:
            self._evidence = with_sides(evidence, routes, is_fitted)

        reference = self._reference
        signature = reference.ask("captured_signature") if reference.detections else reference.signature
        return with_each_exporter(
            self._on_network,
            signature,
            self._settings.exporter,
            None if self._batch == "dynamic" else self._batch or 1,
            self._finish_captured,
            allowed,
            evidence.ranges,
            try_sides,
        )

    def _on_network(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with progress("Capturing the network"):
            return self._reference.on_network(function, *arguments)

    def _as_detector(self, source: ModelFile, signature: Signature) -> ModelFile:
        """A detector is captured without the nodes that give its outputs a fixed size."""
        detections = self._reference.detections
        if not detections or source.contract.detections:
            return source
        return ModelFile.of_onnx(
            with_detections(source.onnx_with_weights(), detections, signature), source.path
        )

    def _finish_captured(self, captured: ModelFile) -> Converted:
        """A size that the exporter baked in may show as any failure of the later stages."""
        captured = self._as_detector(captured, self._reference.signature)
        try:
            return self._finish(captured)
        except (BadInputError, CheckFailedError) as error:
            resized = [family for family in self._evidence.families if family.is_resized]
            can_run = captured.onnx and not any(node.domain for node in nodes_in(captured.onnx.graph))
            if resized and can_run and not isinstance(error, CaptureMismatchError):
                evidence = replace(self._evidence, families=resized)
                pass_gate(self._reference, captured, ["onnxruntime"], None, evidence, self._settings)
            raise

    def _finish(self, source: ModelFile) -> Converted:
        settings, attempt = self._settings, partial(self._retry, source)
        if not isinstance(settings, Rounding) or source.tflite:
            return self._checked(source)
        rehearsal = Rehearsal(self._reference, self._evidence, self._backend)
        if settings.precision == "auto":
            with progress("Choosing each layer's precision"):
                search = self._search(source, rehearsal)
                return smallest_passing(settings, self._backend, rehearsal, search, attempt)
        try:
            return self._checked(source)
        except RoundingError as error:
            cause, advice = error.cause, error.remedy
        if isinstance(settings, GraphSettings) and self._stays_dynamic(source, settings):
            return self._with_own_rounding(source, cause)
        if settings.file_precision == "fp32":  # The model came rounded, so no precision is wider.
            raise CheckFailedError(cause, advice)
        with progress("Looking for a precision that passes"):
            remedy = tried_remedy(settings, self._backend, self._search(source, rehearsal), attempt)
        raise CheckFailedError(cause, f"{remedy}\n{advice}".strip())

    def _with_own_rounding(self, source: ModelFile, cause: str) -> Converted:
        note("The model's rounding of activations changes its answers, so the file will round them alike.")
        self._is_retry = True
        # On x86, PyTorch keeps activations to 7 bits.
        choices = (255,) if self._reference.file else (127, 255)
        for steps in choices:
            self._input_steps = steps
            with suppress(RoundingError):
                return self._checked(source)
        raise CheckFailedError(
            cause, "Export the model that was not quantised, with --precision int8-dynamic."
        )

    def _retry(self, source: ModelFile, settings: Rounding, evidence: Evidence | None = None) -> Converted:
        other = copy.copy(self)
        other._settings, other._backend = settings, type(self._backend)(settings)
        other._evidence, other._is_retry = evidence or self._evidence, True
        return other._checked(source)

    def _search(self, source: ModelFile, rehearsal: Rehearsal) -> Search | None:
        if not isinstance(self._settings, GraphSettings):
            return None
        graph, _ = self._lower(source, self._settings, ignore)
        return Search.of(graph, rehearsal, self._backend, self.job)

    def _checked(self, source: ModelFile) -> Converted:
        backend = self._backend
        if source.kind == backend.kind and getattr(self._settings, "dump_ir", False):
            note("--dump-ir prints nothing, since this TFLite file does not pass through qship's compiler.")
        if source.kind == backend.kind == "onnx" and source.contract != self._completed(source.contract):
            record_contract(model := source.onnx_with_weights(), self._completed(source.contract))
            source = ModelFile.of_onnx(model, source.path)
        converted = self._adopt(source) if source.kind == backend.kind else self._convert(source)
        converted.limits = self._narrowed_inputs(converted.file)
        backend.check(converted.file, self.job)
        self._check_size(converted.file, "A file with a lower --precision is smaller.")
        if self._settings.verify:
            if converted.file.is_large:
                gc.collect()  # The graph has cycles, and holds the weights.
            release_freed_memory()
            is_changed = (source.kind, source.precision) != (converted.file.kind, converted.file.precision)
            is_alike = not (self._variants or self._input_steps)  # Whether the ONNX form computes the same.
            is_between = is_changed and source is not self._reference.file and is_alike
            converted.verdict = pass_gate(
                self._reference,
                converted.file,
                backend.runtimes,
                source if is_between else None,
                self._evidence,
                self._settings,
                explains=not self._is_retry,
            )
            converted.warnings = list(dict.fromkeys(converted.warnings + converted.verdict.warnings))
        if self._settings.strict and converted.warnings:
            cause = "\n  ".join(["--strict allows no warning, so nothing was written:", *converted.warnings])
            raise CheckFailedError(cause)
        return converted

    def _adopt(self, source: ModelFile) -> Converted:
        with progress("Quantising"):
            file, notes = self._backend.adopt(source, self.job, self._evidence.calibration)
        is_a_trial = file.contract.calibration and not source.contract.calibration
        return Converted(file, notes, [RANDOM_INPUTS] if is_a_trial else [])

    def _convert(self, source: ModelFile) -> Converted:
        settings, backend = self._settings, self._backend
        assert isinstance(settings, GraphSettings)
        observe: Observer = GraphDump() if settings.dump_ir else ignore
        if source.tflite:  # It is lowered and quantised already.
            observe("reading", graph := read_graph(source))
            return Converted(backend.write(graph, self._completed(source.contract), self.job))
        with progress("Converting"):
            graph, rewritten = self._lower(source, settings, observe)
        release_freed_memory()
        target, calibration = backend.quantiser_target(self.job.workers), self._evidence.calibration
        with progress("Quantising"):
            arrived_as = "int8-dynamic" if self._stays_dynamic(source, settings) else ""
            if self._input_steps:
                graph, arrived_as = with_rounded_inputs(graph, self._input_steps), "int8-weights"
            quantiser = Quantiser(graph, settings, calibration, target, self._evidence.states)
            quantised = quantiser.at(settings, arrived_as)
        observe("quantising", quantised.graph)
        contract = with_detections_recorded(self._completed(quantised.contract), self._reference.detections)
        if quantised.calibrated and PRESETS[contract.precision].is_integer:
            self._require_real_samples(contract.precision)
            contract = replace(contract, calibration="" if calibration.is_real else "random")
        with progress("Writing"):
            file = backend.write(quantised.graph, contract, self.job)
        if settings.max_size and backend.size(file) > settings.max_size and not self._is_retry:
            self._check_size(file, smaller_precision(graph, settings, calibration, target, self._size_of))
        with progress("Finding the layers that cost most"):
            costly = quantised.costly_layers() if settings.verify and not self._is_retry else ""
        warnings = [RANDOM_INPUTS] if contract.calibration else []
        return Converted(file, quantised.notes + rewritten, warnings, costly)

    def _completed(self, contract: Contract) -> Contract:
        places, settings = contract.output_places, self._settings
        pairs = (replace(pair, output=places[pair.output][0]) for pair in self._evidence.pairs)
        return replace(contract, states=tuple(pairs)).made_with(settings.pinned, settings.only_outputs)

    def _stays_dynamic(self, source: ModelFile, settings: GraphSettings) -> bool:
        """Such a model rounds in PyTorch or ONNX too, so a float file could only be larger."""
        if source.precision != "int8-dynamic" or settings.preset.has_integer_weights:
            return False
        if not has_precision(self._backend, source.precision):
            raise BadInputError(
                "The model is dynamically quantised, and TensorFlow Lite Micro has no such layers.",
                "Add --standalone, or use --precision int8 with real --inputs.",
            )
        return True

    def _size_of(self, graph: Graph, contract: Contract) -> int:
        return self._backend.size(self._backend.write(graph, contract, self.job))

    def _require_real_samples(self, precision: str) -> None:
        origin, advice = self._evidence.calibration.origin, self._evidence.advice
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

    def _lower(
        self, source: ModelFile, settings: GraphSettings, observe: Observer
    ) -> tuple[Graph, Counter[str]]:
        if self._variants:
            observe("joining the variants", self._variants.graph)
            return self._variants.graph, self._variants.notes
        return self._lower_at(source, self._reference.signature, observe)

    def _lower_at(
        self, source: ModelFile, signature: Signature, observe: Observer
    ) -> tuple[Graph, Counter[str]]:
        settings = self._settings
        assert isinstance(settings, GraphSettings)
        dims = {name: each.sizes for name, each in signature.dims.items()}
        shapes = [
            [size.name if isinstance(size, Dimension) else size or 1 for size in spec.shape]
            for spec in signature.inputs
        ]
        if self._batch == "dynamic":
            dims[OPEN_BATCH] = OPEN_BATCH_SIZES
        if self._batch:
            shapes = [[OPEN_BATCH if self._batch == "dynamic" else self._batch, *x[1:]] for x in shapes]
        return lower(
            source.onnx_with_weights(),
            shapes,
            dims=dims,
            ranges=self._evidence.spans,
            channels_last=settings.channels_last,
            most_unrolled=self._backend.most_unrolled,
            passes=self._backend.passes(),
            observe=observe,
        )

    def _narrowed_inputs(self, file: ModelFile) -> str:
        stored = {spec.name: spec.dtype for spec in file.signature.inputs}
        specs = self._reference.signature.inputs
        names = [
            spec.name
            for spec, span in zip_longest(specs, self._evidence.families[0].ranges)
            if (spec.dtype, stored.get(spec.name), span) == ("int64", "int32", None)
        ]
        return f"{', '.join(names)} must stay within ±2,147,483,647: the file takes int32" if names else ""

    def _check_size(self, file: ModelFile, remedy: str) -> None:
        size, most = self._backend.size(file), self._settings.max_size
        if most and size > most:
            error = TooLargeError(
                f"The file takes {size:,} bytes, over --max-size {most:,}, so nothing was written.", remedy
            )
            error.size = size
            raise error

    def _tokenizer(self) -> str:
        return "" if self._reference.file else self._reference.ask("tokenizer")

    def _examples(self, count: int) -> tuple[list[Array], list[Array]]:
        inputs = self._evidence.calibration.first(count)
        return inputs, self._reference.run(inputs)
