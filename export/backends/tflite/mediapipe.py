"""What MediaPipe's vision tasks ask of a file. They feed any uint8 input raw pixels."""

import numpy as np

from qship.formats.contract import BRIGHTEST, Contract, Normalisation, Port, channel_axis

# What a model is taken to want where nobody said: 0 to 1, 0 to 255, or -1 to 1.
_USUAL = (Normalisation(), Normalisation((0,), (1,)), Normalisation((127.5,), (127.5,)))


def would_be_misread(port: Port) -> bool:
    """Whether it could pass for an image, though a client that feeds it one gets wrong answers."""
    shape = port.stored.unit_shape
    if len(shape) != 4 or shape[3] not in (3, 4) or port.stored.dtype not in ("uint8", "float32"):
        return False
    return not _has_channels_last(port) or _needs_quantising(port)


def needs(contract: Contract) -> str:
    """For the summary. Empty unless the file is meant for images."""
    port, *others = contract.inputs
    shape, results = port.real.unit_shape, {x.stored.dtype for x in contract.outputs}
    has_labels = any(x.labels for x in contract.outputs)
    is_for_images = port.normalisation or has_labels or port.stored.dtype == "uint8"
    if others or len(shape) != 4 or not is_for_images:
        return ""
    if shape[channel_axis(shape)] != 3 or shape[0] != 1:
        return "takes only one RGB image at a time"
    if any(x.scale is None and x.stored.dtype != "float32" for x in contract.outputs):
        return ""  # Its tasks read scores.
    flags = []
    if not _has_channels_last(port):
        flags.append("--channels-last")
    if not _takes_what_it_is_fed(port):
        flags.append(
            "--pixels" if port.normalisation else "--pixels, with the model's --pixel-mean and --pixel-std"
        )
    if not results <= {"uint8", "float32"}:
        flags.append("--io-type uint8" if results == {"int8"} else "--io-type float32")
    return f"needs {' and '.join(flags)}" if flags else "takes its input and outputs as they are"


def _has_channels_last(port: Port) -> bool:
    return port.channels_last or channel_axis(port.stored.unit_shape) == -1


def _takes_what_it_is_fed(port: Port) -> bool:
    if port.stored.dtype == "float32":  # It normalises those, but all channels alike.
        asked = port.normalisation
        return asked is not None and len(set(asked.mean)) == len(set(asked.std)) == 1
    return port.stored.dtype == "uint8" and not _needs_quantising(port)


def _needs_quantising(port: Port) -> bool:
    """Whether a pixel differs by more than rounding from the byte that stands for it."""
    if port.stored.dtype != "uint8" or port.pixels or port.scale is None:
        return False
    pixels = np.array([[0], [BRIGHTEST]])
    for each in [port.normalisation] if port.normalisation else _USUAL:
        stored = (pixels - np.array(each.mean)) / np.array(each.std) / port.scale + port.zero_point
        if np.abs(stored - pixels).max() <= 1:
            return False
    return True
