"""Capturing a model, and trying other exporters, variants or precisions until a file passes."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from export.admission import choose_batch, require_able_target
from export.backends.interface import Backend, Job
from export.capture.attempts import Allowed, CaptureMismatchError, MixesSamplesError, with_each_exporter
from export.capture.findings import Route
from export.choosing import (
    Rounding,
    needs_calibration,
    require_kept_precisions,
    smallest_passing,
    tried_remedy,
)
from export.converted import Converted
from export.gate import RoundingError, pass_gate
from export.ir.graph import Graph
from export.ir.printer import ignore
from export.rehearsal import Rehearsal
from export.search import Search
from export.sides import with_sides
from export.stages import Stages
from export.variants import lower_variants, may_take_variants
from qship import BadInputError, CheckFailedError, QshipError
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.formats.onnx_detections import with_detections
from qship.formats.onnx_subgraphs import nodes_in
from qship.formats.signature import Signature
from qship.settings.exporting import GraphSettings
from qship.settings.precision import PRESETS
from qship.terminal.console import note, progress
from verify.evidence import Evidence
from verify.reference import Reference


class Conversion:
    """Takes one model through one back end."""

    def __init__(
        self, reference: Reference, evidence: Evidence, backend: Backend, name: str, output: Path
    ) -> None:
        require_able_target(reference, backend)
        self._reference, self._backend, self._settings = reference, backend, backend.settings
        self.job = Job(name, output, reference.workers, self._examples, self._tokenizer)
        self._stages = Stages(reference, evidence, backend, self.job, choose_batch(reference, backend))

    def run(self) -> Converted:
        try:
            return self._in_one_graph()
        except QshipError as error:
            if not may_take_variants(error, self._reference, self._backend):
                raise

        def lower_at(source: ModelFile, signature: Signature) -> tuple[Graph, Counter[str]]:
            return self._stages.lower_at(self._as_detector(source, signature), signature, observe=ignore)

        variants = lower_variants(
            self._reference, self._stages.evidence, self._backend, self._on_network, lower_at
        )
        self._stages = replace(self._stages, variants=variants)
        return self._finish(variants.source)

    def _in_one_graph(self) -> Converted:
        reference, evidence = self._reference, self._stages.evidence
        require_kept_precisions(self._backend)
        has_scales = reference.is_rounded_already or reference.traits.may_have_scales
        if needs_calibration(self._backend) and not has_scales:
            self._stages.require_real_samples(self._settings.file_precision)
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
        self._stages = replace(self._stages, batch=choose_batch(reference, self._backend))
        return self._capture(allowed)

    def _capture(self, allowed: Allowed | None) -> Converted:
        evidence = self._stages.evidence
        is_fitted = PRESETS[self._settings.file_precision].has_integer_weights

        def try_sides(routes: list[Route]) -> None:
            self._stages = replace(self._stages, evidence=with_sides(evidence, routes, is_fitted))

        reference, batch = self._reference, self._stages.batch
        signature = reference.ask("captured_signature") if reference.detections else reference.signature
        return with_each_exporter(
            self._on_network,
            signature,
            self._settings.exporter,
            None if batch == "dynamic" else batch or 1,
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
            resized = [family for family in self._stages.evidence.families if family.is_resized]
            can_run = captured.onnx and not any(node.domain for node in nodes_in(captured.onnx.graph))
            if resized and can_run and not isinstance(error, CaptureMismatchError):
                evidence = replace(self._stages.evidence, families=resized)
                pass_gate(self._reference, captured, ["onnxruntime"], None, evidence, self._settings)
            raise

    def _finish(self, source: ModelFile) -> Converted:
        settings, attempt = self._settings, partial(self._retry, source)
        if not isinstance(settings, Rounding) or source.tflite:
            return self._stages.checked(source)
        rehearsal = Rehearsal(self._reference, self._stages.evidence, self._backend)
        if settings.precision == "auto":
            with progress("Choosing each layer's precision"):
                search = self._search(source, rehearsal)
                return smallest_passing(settings, self._backend, rehearsal, search, attempt)
        try:
            return self._stages.checked(source)
        except RoundingError as error:
            cause, advice = error.cause, error.remedy
        if isinstance(settings, GraphSettings) and self._stages.stays_dynamic(source, settings):
            return self._with_own_rounding(source, cause)
        if settings.file_precision == "fp32":  # The model came rounded, so no precision is wider.
            raise CheckFailedError(cause, advice)
        with progress("Looking for a precision that passes"):
            remedy = tried_remedy(settings, self._backend, self._search(source, rehearsal), attempt)
        raise CheckFailedError(cause, f"{remedy}\n{advice}".strip())

    def _with_own_rounding(self, source: ModelFile, cause: str) -> Converted:
        note("The model's rounding of activations changes its answers, so the file will round them alike.")
        # On x86, PyTorch keeps activations to 7 bits.
        choices = (255,) if self._reference.file else (127, 255)
        for steps in choices:
            with suppress(RoundingError):
                return replace(self._stages, input_steps=steps, is_retry=True).checked(source)
        raise CheckFailedError(
            cause, "Export the model that was not quantised, with --precision int8-dynamic."
        )

    def _retry(self, source: ModelFile, settings: Rounding, evidence: Evidence | None = None) -> Converted:
        backend, evidence = type(self._backend)(settings), evidence or self._stages.evidence
        return replace(self._stages, backend=backend, evidence=evidence, is_retry=True).checked(source)

    def _search(self, source: ModelFile, rehearsal: Rehearsal) -> Search | None:
        if not isinstance(self._settings, GraphSettings):
            return None
        graph, _ = self._stages.lower(source, self._settings, ignore)
        return Search.of(graph, rehearsal, self._backend, self.job)

    def _tokenizer(self) -> str:
        return "" if self._reference.file else self._reference.ask("tokenizer")

    def _examples(self, count: int) -> list[Array]:
        return self._stages.evidence.calibration.first(count)
