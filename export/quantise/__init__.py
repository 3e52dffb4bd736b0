"""Bringing a float graph to the precision, and to the inputs and outputs, that the settings ask for."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from export.ir.graph import Graph, Op
from export.ir.validation import validate
from export.quantise.builder import IntegerBuilder
from export.quantise.calibration import Calibration, GraphRunner
from export.quantise.contract import float_contract, quantised_contract
from export.quantise.flow import was_trained_quantised
from export.quantise.pixels import taking_pixels
from export.quantise.quantiser import quantise
from export.quantise.tables import roundable
from qship import BadInputError
from qship.formats.contract import Contract
from qship.settings.exporting import GraphSettings
from qship.settings.precision import PRESETS, Scheme
from verify.samples import Samples


@dataclass(frozen=True)
class QuantiserTarget:
    """What a back end hands the quantiser."""

    run: GraphRunner
    builder: type[IntegerBuilder] = IntegerBuilder  # A subclass expands the ops that the target lacks.
    smaller: Collection[str] = ("fp16", "int8-weights", "int8")  # These are tried for a file over --max-size.


@dataclass(frozen=True)
class Quantised:
    graph: Graph
    contract: Contract
    notes: Counter[str] = field(default_factory=Counter)
    costly_layers: Callable[[], str] = str
    calibrated: bool = False  # Whether the samples chose the scales of activations.


def at_precision(
    graph: Graph,
    settings: GraphSettings,
    samples: Samples,
    target: QuantiserTarget,
    schemes: Mapping[Op, Scheme] | None = None,
) -> Quantised:
    """`schemes` gives some of the graph's layers a wider scheme than that of the precision."""
    by_result = {op.output: scheme for op, scheme in (schemes or {}).items()}  # Ops are copied below.
    contract = float_contract(graph, settings, samples)
    graph, notes = taking_pixels(graph, contract)
    precision: str = settings.precision
    if was_trained_quantised(graph):
        precision = _as_trained(precision)
        notes["scale kept from training"] = sum(op.code == "FAKE_QUANT" for op in graph.ops)
    if not (preset := PRESETS[precision]).is_rounded:
        return Quantised(graph, contract, notes)
    schemes = {op: by_result.get(op.output, preset) for op in roundable(graph)}
    calibration = Calibration(samples, contract.inputs, target.run, samples.count)
    choices = quantise(
        graph, schemes, preset, settings.io_type or preset.io_type, calibration, target.builder
    )
    validate(graph := choices.assembled(), "quantising")
    contract = quantised_contract(contract, graph, precision)
    return Quantised(graph, contract, notes + choices.notes, choices.costly_layers, choices.is_calibrated)


def _as_trained(precision: str) -> str:
    """Such a network rounds to 8 bits in PyTorch too, so a float file could only be larger."""
    if PRESETS[precision].activations == "int16":
        raise BadInputError("The model was trained with 8-bit activations.", "Use --precision int8-full.")
    return precision if PRESETS[precision].is_integer else "int8"


def smaller_precision(
    graph: Graph,
    settings: GraphSettings,
    samples: Samples,
    target: QuantiserTarget,
    size_of: Callable[[Graph, Contract], int],
) -> str:
    """Gives the remedy for a file that is over --max-size."""
    assert settings.max_size
    others = [name for name in target.smaller if name != settings.precision]
    if not others or settings.preset.is_fully_integer or was_trained_quantised(graph):
        return "Its weights have 8 bits already, so only a smaller network would fit."
    contract = float_contract(graph, settings, samples)
    graph = taking_pixels(graph, contract)[0]
    calibration = Calibration(samples, contract.inputs, target.run, 8, is_quick=True)
    sizes = {}
    for name in others:
        schemes = dict.fromkeys(roundable(graph), PRESETS[name])
        smaller = quantise(graph, schemes, PRESETS[name], "float32", calibration, target.builder).assembled()
        sizes[name] = size_of(smaller, replace(contract, precision=name))
        if sizes[name] <= settings.max_size:
            return f"--precision {name} would fit, at about {sizes[name]:,} bytes."
    smallest = min(sizes, key=sizes.__getitem__)
    return f"No other precision would fit: {smallest} takes about {sizes[smallest]:,} bytes."
