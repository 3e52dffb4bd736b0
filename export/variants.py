"""The way on for a model whose sizes cannot vary in one graph: a variant for each of a few."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from export.backends.interface import Backend
from export.capture.attempts import CaptureMismatchError, OnNetwork, with_each_exporter
from export.capture.variants import at_sizes
from export.ir.graph import Graph
from export.ir.variants import choices_of, joined
from export.passes import run_passes
from qship import BadInputError, QshipError
from qship.arrays import Array
from qship.dimensions import Sizes
from qship.formats.model_file import ModelFile
from qship.formats.signature import Signature
from qship.terminal.console import note
from verify.evidence import Evidence
from verify.reference import Reference
from verify.sizes import resized

Lower = Callable[[ModelFile, Signature], tuple[Graph, Counter[str]]]  # It lowers at those inputs' shapes.


@dataclass(frozen=True)
class LoweredVariants:
    source: ModelFile  # It is that of one variant.
    graph: Graph
    notes: Counter[str]


def may_take_variants(error: QshipError, reference: Reference, backend: Backend) -> bool:
    dims = {name: each.sizes for name, each in reference.signature.dims.items()}
    is_about_capture = isinstance(error, BadInputError | CaptureMismatchError)
    return backend.takes_variants and is_about_capture and len(choices_of(dims)) > 1


def lower_variants(
    reference: Reference, evidence: Evidence, backend: Backend, on_network: OnNetwork, lower: Lower
) -> LoweredVariants:
    signature, settings = reference.signature, backend.settings
    dims = {name: each.sizes for name, each in signature.dims.items()}
    note(f"One graph cannot serve every {' and '.join(dims)}, so each size gets a variant.")

    def variant(sizes: Sizes) -> LoweredVariants:
        inputs = tuple(replace(spec, shape=spec.shape_at(sizes)) for spec in signature.inputs)

        def finish(source: ModelFile) -> LoweredVariants:
            return LoweredVariants(source, *lower(source, replace(signature, inputs=inputs)))

        def allowed(count: int) -> list[Array]:
            return resized(signature.inputs, evidence.families[0].first(count), sizes)

        if reference.file:
            return finish(reference.file)
        batch = settings.batch if isinstance(settings.batch, int) else 1
        real = allowed if evidence.is_bounded else None
        return with_each_exporter(
            *at_sizes(on_network, sizes), settings.exporter, batch, finish, real, evidence.ranges
        )

    cases = [(sizes, variant(sizes)) for sizes in choices_of(dims)]
    graph, first = joined([(sizes, each.graph) for sizes, each in cases], dims), cases[0][1]
    run_passes(graph, ())  # Equal weights become one tensor.
    return LoweredVariants(first.source, graph, first.notes + Counter({"variant": len(cases)}))
