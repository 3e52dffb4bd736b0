"""What the HTML report draws: the error of each slice, and the worst sample with its picture."""

import base64
import math
import struct
import zlib
from collections.abc import Iterator

import numpy as np

from qship.arrays import Array
from qship.formats.contract import BRIGHTEST, Normalisation, channel_axis
from qship.grounds import Picture, SliceErrors, WorstSample
from verify.measuring import Measurement
from verify.tolerance import TOLERANCES
from verify.trial import Trial
from verify.variation import Shares
from verify.verdict import weakest_cut

MOST_BARS, MOST_VALUES = 100, 25
SMALLEST_PICTURE, LARGEST_PICTURE = 8, 512  # Pixels along a side.
_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # By the number of channels.


def illustrate(trial: Trial, stated: Normalisation) -> None:
    """`stated` is how the user says that pixels are normalised. Only a failure shows their pictures."""
    grounds = trial.result.grounds
    if not grounds.rulings:
        return
    measurement = trial.blamed or next(each for each in trial.measurements if not each.is_empty)
    limit, lost = TOLERANCES[trial.judged_as].variation, None
    by_variation = {ruling.output for ruling in grounds.rulings if ruling.rule == "variation"}
    for index, output in enumerate(measurement.outputs):
        if not output.variation or output.errors.name not in by_variation:
            continue
        if cuts := [cut for cut in output.variation.shares() if cut.slicing.axes]:
            shares = weakest_cut(cuts, limit)
            ratios = shares.values / (limit * shares.slack)
            grounds.slices.append(_slice_errors(output.errors.name, shares, ratios))
            if index == measurement.worst_output and ratios.max() > 1:
                lost = shares, int(ratios.argmax())
    # After an output of the wrong shape, any worst values are those of an earlier sample.
    is_misshapen = measurement.fault and not measurement.matching
    if trial.blamed and not is_misshapen and measurement.worst_values and measurement.worst_values[0].size:
        grounds.worst = _worst_sample(trial, measurement, lost, stated)


def _slice_errors(output: str, shares: Shares, ratios: Array) -> SliceErrors:
    first, last, worst = (
        shares.slicing.name(output, np.array([place])) for place in (0, len(ratios) - 1, ratios.argmax())
    )
    bars = [float(part.max()) for part in np.array_split(ratios, min(len(ratios), MOST_BARS))]
    return SliceErrors(output, first, last, worst, len(ratios), bars)


def _worst_sample(
    trial: Trial, measurement: Measurement, lost: tuple[Shares, int] | None, stated: Normalisation
) -> WorstSample:
    assert measurement.worst_values
    name = measurement.outputs[measurement.worst_output].errors.name
    expected, actual = (np.atleast_1d(values) for values in measurement.worst_values)
    part, places = name, np.arange(expected.size).reshape(expected.shape)
    if lost and lost[0].slicing.count < expected.size:  # A lone value says more beside its neighbours.
        cut, place = lost[0].slicing, lost[1]
        index = dict(zip(cut.axes, np.unravel_index(place, [cut.shape[x] for x in cut.axes]), strict=True))
        part = cut.name(name, np.array([place]))
        places = places[tuple(index.get(axis, slice(None)) for axis in range(places.ndim))]
    flat = places.ravel()
    want, got = (values.ravel()[flat].astype(np.float64) for values in (expected, actual))
    with np.errstate(invalid="ignore"):
        worst = int(np.nan_to_num(np.where(want == got, 0, np.abs(got - want)), nan=np.inf).argmax())
    start = max(0, min(worst - MOST_VALUES // 2, len(flat) - MOST_VALUES))
    shown = slice(start, start + MOST_VALUES)
    indices = np.transpose(np.unravel_index(flat[shown], expected.shape)).tolist()
    return WorstSample(
        part,
        [f"{name}{index}" for index in indices],
        want[shown].tolist(),
        got[shown].tolist(),
        worst - start,
        list(_pictures(trial, measurement, indices[worst - start][0], stated)),
    )


def _pictures(trial: Trial, measurement: Measurement, row: int, stated: Normalisation) -> Iterator[Picture]:
    """`row` is the worst sample's place in its batch."""
    inputs = zip(measurement.signature.inputs, measurement.worst, trial.wiring.inputs, strict=True)
    for spec, calls, place in inputs:
        recorded, batch = trial.file.contract.inputs[place].normalisation, calls[0]
        normalisation = recorded if stated == Normalisation() else stated
        if batch.ndim == 3 and normalisation:  # Without one, three axes may as well be a sequence.
            batch = batch[:, None]
        if batch.ndim != 4:
            continue
        image = batch[[row if row < len(batch) else 0]]
        axis = channel_axis(image.shape)
        height, width, channels = np.moveaxis(image[0], axis, -1).shape
        if channels in _PNG_COLOUR_TYPES and min(height, width) >= SMALLEST_PICTURE:
            pixels, is_stretched = _as_pixels(image, normalisation)
            step = math.ceil(max(height, width) / LARGEST_PICTURE)
            png = _png(np.moveaxis(pixels[0], axis, -1)[::step, ::step])
            yield Picture(spec.name, base64.b64encode(png).decode(), (width, height), is_stretched)


def _as_pixels(image: Array, normalisation: Normalisation | None) -> tuple[Array, bool]:
    """Undo the normalisation. If the values do not fit it, stretch them from black to white, and say so."""
    if image.dtype == np.uint8:
        return image, False
    image = np.where(np.isfinite(image), image, 0).astype(np.float64)
    normalisation = normalisation or Normalisation()
    (black, white), low, high = normalisation.range, image.min(), image.max()
    overshoot = 0.1 * (white - black)
    if normalisation.fits(image.shape) and black - overshoot <= low and high <= white + overshoot:
        return normalisation.to_pixels(image), False
    return np.rint(BRIGHTEST * (image - low) / ((high - low) or 1)).astype(np.uint8), True


def _png(pixels: Array) -> bytes:
    """Pillow is an extra, and a report must not depend on one."""
    height, width, channels = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # Each row begins with its filter, 0.
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0),
        b"IDAT" + zlib.compress(rows.tobytes()),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
