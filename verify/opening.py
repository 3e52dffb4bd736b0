"""Opening a model together with what it is judged on. Its samples or its file may tell its inputs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from qship import BadInputError
from qship.dimensions import Dimension, bound_shapes
from qship.domain import Domain
from qship.formats.contract import Normalisation, Port
from qship.formats.kinds import file_kind
from qship.formats.signature import TensorSpec, dimensions_of
from qship.processes.workers import Workers
from qship.settings.declaring import taken_from
from qship.settings.judging import Judging
from qship.settings.reading import ModelOptions
from qship.terminal.console import progress
from verify.domains import user_domain
from verify.evidence import Demand, Evidence
from verify.given import Given, GivenArrays, GivenImages, as_item, open_given
from verify.planning import Planner, normalisation_of, takes_pixels
from verify.reference import Reference, open_reference
from verify.source import Model

_MOST_INPUTS = 4  # That an exported file is taken to have, before it is read.


def open_evidence(
    model: Model, settings: Judging, workers: Workers, demand: Demand
) -> tuple[Reference, Evidence]:
    is_exported = isinstance(model, Path) and file_kind(model) != "checkpoint"
    buffers = [pair.input for pair in demand.states if pair.is_buffer and not is_exported]
    ports = [port for place, port in enumerate(demand.ports) if place not in buffers]
    options = _with_recorded_dimensions(taken_from(settings, ModelOptions), ports)
    if not is_exported:  # An exported file names its own axes. Otherwise a mistake shows before torch loads.
        bound_shapes(options.input_shapes, options.dimensions)
    given: Given | None = None
    recorded = tuple(replace(port.real, shape=port.real.unit_shape) for port in ports)
    if isinstance(settings.inputs, str | os.PathLike) and (folder := Path(settings.inputs)).is_dir():
        has_shape = bool(options.input_shapes or recorded) or is_exported
        given = GivenImages(folder, normalisation_of(settings, demand), settings.seed, has_shape)
    elif settings.inputs is not None and not settings.asks_for_noise:
        given = open_given(settings.inputs, settings.seed)
    if given and options.dims:
        given = given.one_by_one(len(options.input_shapes) or _MOST_INPUTS, settings.seed)
    domain = user_domain(settings.domain)
    readings = given.readings() if given else _domain_readings(domain)
    if recorded and readings == [()]:  # Where the model does not say what it takes, its file does.
        readings = [recorded, ()] if options.dims else [(), recorded]
    if given and takes_pixels(settings, demand):  # Frames of uint8 may be for a model that takes floats.
        floats = [
            tuple(replace(x, dtype="float32") if x.dtype == "uint8" else x for x in each) for each in readings
        ]
        is_stated = normalisation_of(settings, demand) != Normalisation() or bool(demand.ports)
        readings = list(dict.fromkeys(floats + readings if is_stated else readings + floats))
    with progress("Loading the model"):
        reference = _open_first_fitting(model, options, workers, readings, given)
    try:
        with progress("Choosing samples"):
            return reference, Planner(reference, settings, demand, domain).plan(given)
    except BaseException:
        reference.close()
        raise


def _with_recorded_dimensions(options: ModelOptions, ports: Sequence[Port]) -> ModelOptions:
    """A file knows its dimensions, so checking it needs no flag. Those that are given come first."""
    specs = [port.real for port in ports]
    if not (recorded := dimensions_of(specs)):
        return options
    shapes = options.input_shapes or [
        tuple(size.name if isinstance(size, Dimension) else size or 1 for size in x.shape) for x in specs
    ]
    dims = {name: each for name, each in recorded.items() if any(name in shape for shape in shapes)}
    dims |= {each.name: each for each in options.dimensions}
    return replace(options, input_shapes=shapes, dims=tuple(dims.values()))


def _domain_readings(domain: Domain | None) -> list[tuple[TensorSpec, ...]]:
    """A domain's samples tell the input shapes, unless they leave some inputs out."""
    item = as_item(domain.samples(2, np.random.default_rng(0))) if domain else {}
    return [*(GivenArrays("the domain", lambda: item).readings() if item else ()), ()]


def _open_first_fitting(
    model: Model,
    options: ModelOptions,
    workers: Workers,
    readings: list[tuple[TensorSpec, ...]],
    given: Given | None,
) -> Reference:
    errors = []
    unusual = given.unusual_readings() if given and not options.input_shapes else []
    for specs in dict.fromkeys([*readings, *unusual]):
        try:
            return open_reference(model, options, workers, specs)
        except BadInputError as error:
            errors.append(error)
    raise errors[(len(set(readings)) - 1) // 2]  # That of the plainest reading with a batch axis.
