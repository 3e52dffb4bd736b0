"""Bringing a float graph to the precision, and to the inputs and outputs, that the settings ask for."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from export.ir.graph import Graph, Op
from export.ir.validation import validate
from export.quantise.arrived import rounded_before, stays_exact
from export.quantise.builder import IntegerBuilder
from export.quantise.calibration import Calibration, GraphRunner
from export.quantise.contract import float_contract, quantised_contract, with_parts
from export.quantise.flow import was_trained_quantised
from export.quantise.joins import Join, joined_again, split_outputs
from export.quantise.keeping import kept_precisions
from export.quantise.memory import RememberedCalibration, RememberedRounding
from export.quantise.pixels import taking_pixels
from export.quantise.quantiser import Choices, quantise
from export.quantise.tables import roundable
from export.quantise.weights import Rounded, round_layers
from qship import BadInputError
from qship.formats.contract import Contract
from qship.settings.exporting import GraphSettings
from qship.settings.precision import PRESETS, Preset, Scheme
from verify.samples import Samples


@dataclass(frozen=True)
class QuantiserTarget:
    """What a back end hands the quantiser."""

    run: GraphRunner
    builder: type[IntegerBuilder] = IntegerBuilder  # A subclass expands the ops that the target lacks.
    # The precisions that are worth a try on it, from wide to narrow.
    smaller: Collection[str] = ("fp16", "int8-weights", "int8", "int4-weights")


@dataclass(frozen=True)
class Quantised:
    graph: Graph
    contract: Contract
    notes: Counter[str] = field(default_factory=Counter)
    costly_layers: Callable[[], str] = str
    calibrated: bool = False  # Whether the samples chose the scales of activations.


class Quantiser:
    """Holds one graph with its inputs and outputs. With `remembers`, each further precision comes quicker."""

    def __init__(
        self,
        graph: Graph,
        settings: GraphSettings,
        samples: Samples,
        target: QuantiserTarget,
        states: Collection[int] = (),
        remembers: bool = False,
    ) -> None:
        """`states` are the places of the outputs that are fed back."""
        contract, self._builder = float_contract(graph, settings, samples), target.builder
        self.graph, self._notes = taking_pixels(graph, contract)
        calibration = Calibration(samples, contract.inputs, target.run, samples.count)
        self._rejoined: list[Join] = []
        if settings.split_outputs:
            self.graph, joins = split_outputs(self.graph, calibration, states, only_uneven=False)
            if not joins:
                raise BadInputError(
                    "--split-outputs is for an output that joins several tensors, and the model has none.",
                    "Leave it out.",
                )
            contract = with_parts(contract, self.graph, joins, settings)
        elif settings.preset.is_fully_integer and settings.stored_type == "float32":
            self.graph, self._rejoined = split_outputs(self.graph, calibration, states, only_uneven=True)
            self._notes["output joined after dequantising"] = len(self._rejoined)
        self._contract = contract
        kind = RememberedCalibration if remembers else Calibration
        self.calibration = kind(samples, contract.inputs, target.run, samples.count)
        self._rounder: Callable[..., dict[Op, Rounded]] = RememberedRounding() if remembers else round_layers

    def at(self, settings: GraphSettings, arrived_as: str = "") -> Quantised:
        """`arrived_as` is the precision for the layers of a dynamic model that were rounded before."""
        graph, precision, notes = self.graph, settings.file_precision, self._notes.copy()
        usual: Scheme = PRESETS.get(settings.precision, settings.preset)
        if was_trained_quantised(graph):
            usual = PRESETS[precision := _as_trained(settings)]
            notes["scale kept from training"] = sum(op.code == "FAKE_QUANT" for op in graph.ops)
        kept = {op: PRESETS[name] for op, name in kept_precisions(graph, settings.kept).items()}
        if arrived_as and (earlier := rounded_before(graph)):
            if not PRESETS[arrived_as].is_dynamic:  # The least error would change how later inputs round.
                earlier = list(filter(stays_exact, earlier))
            precision, kept = "int8-dynamic", dict.fromkeys(earlier, PRESETS[arrived_as]) | kept
            notes["layer or table kept as it was quantised"] = len(earlier)
        if not PRESETS[precision].is_rounded:
            return Quantised(graph, self._contract, notes)
        schemes = {op: kept.get(op, usual) for op in roundable(graph)}
        choices = self._choices(schemes, PRESETS[precision], settings.stored_type, kept)
        validate(graph := joined_again(choices.assembled(), self._rejoined), "quantising")
        contract = quantised_contract(self._contract, graph, precision)
        return Quantised(graph, contract, notes + choices.notes, choices.costly_layers, choices.is_calibrated)

    def throughout(self, precision: str) -> Choices:
        """Every layer in that precision, with floats between them, so that each can be tried alone."""
        preset = replace(PRESETS[precision], is_fully_integer=False)
        schemes = dict.fromkeys(roundable(self.graph), preset)
        return self._choices(
            schemes, preset, "float32", schemes if self.calibration.shows_real_inputs else ()
        )

    def _choices(
        self, schemes: Mapping[Op, Scheme], preset: Preset, io_type: str, pinned: Collection[Op]
    ) -> Choices:
        return quantise(
            self.graph, schemes, preset, io_type, self.calibration, self._builder, pinned, self._rounder
        )


def at_precision(
    graph: Graph, settings: GraphSettings, samples: Samples, target: QuantiserTarget
) -> Quantised:
    return Quantiser(graph, settings, samples, target).at(settings)


def _as_trained(settings: GraphSettings) -> str:
    """Such a network rounds to 8 bits in PyTorch too, so a float file could only be larger."""
    if settings.keep:
        raise BadInputError("The model was trained with its own scales, which stay.", "Leave out --keep.")
    if settings.preset.activations == "int16":
        raise BadInputError("The model was trained with 8-bit activations.", "Use --precision int8-full.")
    return settings.file_precision if settings.preset.is_integer else "int8"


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
            fits = f"--precision {name} would fit, at about {sizes[name]:,} bytes."
            return f"{fits} --precision auto looks for a file that fits and passes."
    smallest = min(sizes, key=sizes.__getitem__)
    return f"No other precision would fit: {smallest} takes about {sizes[smallest]:,} bytes."
