"""What the settings say of the inputs, which the helper and the page need and a graph does not hold."""

import math
from dataclasses import replace

from qship import BadInputError
from qship.formats.contract import Contract, Port
from qship.settings.compiling import WasmSettings
from verify.readers import path_of
from verify.readers.sounds import GivenSounds, stated_rate


def described(contract: Contract, settings: WasmSettings) -> Contract:
    return _with_normalisation(_with_sample_rate(contract, settings), settings)


def _with_sample_rate(contract: Contract, settings: WasmSettings) -> Contract:
    """It belongs to the largest input that is neither a state nor a known picture."""
    rate = settings.inputs.rate if isinstance(settings.inputs, GivenSounds) else stated_rate(settings)
    inputs, states = list(contract.inputs), {pair.input for pair in contract.states}
    places = [n for n, port in enumerate(inputs) if n not in states and _may_be_sound(port)]
    if not places and settings.sample_rate:
        raise BadInputError(
            "The model takes no sound, which is float32 or int16.", "Leave out --sample-rate."
        )
    if places and rate:
        place = max(places, key=lambda n: math.prod(inputs[n].stored.largest_shape))
        inputs[place] = replace(inputs[place], sample_rate=rate)
    return replace(contract, inputs=tuple(inputs))


def _may_be_sound(port: Port) -> bool:
    return port.real.dtype in ("float32", "int16") and not port.normalisation


def _with_normalisation(contract: Contract, settings: WasmSettings) -> Contract:
    """A .tflite file from another converter records none."""
    is_stated = settings.pixel_mean is not None or settings.pixel_std is not None
    samples, normalisation = path_of(settings.inputs), settings.normalisation()
    if not (is_stated or (samples and samples.is_dir())):
        return contract
    inputs = list(contract.inputs)
    for place in contract.picture_places:
        port = inputs[place]
        takes_it = port.real.dtype == "float32" and not port.pixels and normalisation.fits(port.real.shape)
        if takes_it and (is_stated or not port.normalisation):
            inputs[place] = replace(port, normalisation=normalisation)
    return replace(contract, inputs=tuple(inputs))
