"""A float graph at the precision that was asked for, with the ends that were asked for."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import get_args

from export.backends.tflite.writer import write_tflite
from export.ir.graph import Graph
from export.ir.validation import validate
from export.quantise.calibration import Calibration, GraphRunner
from export.quantise.ends import float_contract, quantised_contract
from export.quantise.pixels import taking_pixels
from export.quantise.quantiser import Quantiser, was_trained_quantised
from qship import BadInputError
from qship.formats.contract import Contract
from qship.settings.exporting import GraphSettings
from qship.settings.precision import FULLY_INTEGER, USUAL_ENDS, Precision
from verify.samples import Samples


@dataclass(frozen=True)
class Quantised:
    graph: Graph
    contract: Contract
    notes: Counter[str] = field(default_factory=Counter)
    costly_layers: Callable[[], str] = str
    calibrated: bool = False  # Whether the samples chose the scales of activations.


def at_precision(graph: Graph, settings: GraphSettings, samples: Samples, run: GraphRunner) -> Quantised:
    contract = float_contract(graph, settings, samples)
    graph, notes = taking_pixels(graph, contract)
    precision: str = settings.precision
    if was_trained_quantised(graph):
        precision = _as_trained(precision)
        notes["grid kept from training"] = sum(op.code == "FAKE_QUANT" for op in graph.ops)
    if precision == "fp32":
        return Quantised(graph, contract, notes)
    calibration = Calibration(samples, contract.inputs, run, samples.count)
    quantiser = Quantiser(graph, precision, settings.io_type, calibration)
    validate(graph := quantiser.graph(), "quantising")
    contract = quantised_contract(contract, graph, precision)
    return Quantised(
        graph, contract, notes + quantiser.notes, quantiser.costly_layers, quantiser.is_calibrated
    )


def _as_trained(precision: str) -> str:
    """Such a network rounds to 8 bits in PyTorch too, so a float file could only be larger."""
    if precision == "int16x8":
        raise BadInputError("The model was trained with 8-bit activations.", "Use --precision int8-full.")
    return precision if precision in USUAL_ENDS else "int8"


def smaller_precision(graph: Graph, settings: GraphSettings, samples: Samples, run: GraphRunner) -> str:
    """The remedy for a file that is over --max-size."""
    assert settings.max_size
    if settings.precision in FULLY_INTEGER or was_trained_quantised(graph):
        return "Its weights have 8 bits already, so only a smaller network would fit."
    contract = float_contract(graph, settings, samples)
    graph, calibration = taking_pixels(graph, contract)[0], Calibration(samples, contract.inputs, run, 8)
    sizes = {}
    for precision in get_args(Precision)[1:]:
        if precision not in (settings.precision, *FULLY_INTEGER):
            smaller = Quantiser(graph, precision, None, calibration, quick=True).graph()
            sizes[precision] = len(write_tflite(smaller, replace(contract, precision=precision)))
            if sizes[precision] <= settings.max_size:
                return f"--precision {precision} would fit, at about {sizes[precision]:,} bytes."
    smallest = min(sizes, key=sizes.__getitem__)
    return f"No other precision would fit: {smallest} takes about {sizes[smallest]:,} bytes."
