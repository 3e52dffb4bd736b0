"""The tracer needs these Fourier transforms. The dynamo exporter has its own."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.capture.rewrites.table import REWRITES, replaces, sizes_of
from export.capture.torchscript.complex_pairs import Complex
from export.capture.torchscript.rewrites import TRACER_REWRITES, as_onnx_op


@replaces("stft", table=TRACER_REWRITES)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Complex | Tensor | None:
    if align_to_window:
        return None
    size, width = int(n_fft), int(win_length or n_fft)
    signal = input if input.ndim == 2 else input[None]
    if center:
        signal = functional.pad(signal[:, None], [size // 2] * 2, pad_mode)[:, 0]
    window = torch.ones(width) if window is None else window
    if width < size:
        window = functional.pad(window, [(size - width) // 2, (size - width + 1) // 2])
    frames = REWRITES["unfold"](signal, 1, size, hop_length or size // 4) * window
    spectrum = _transform(onesided is not False, frames, norm="ortho" if normalized else None).transpose(1, 2)
    spectrum = spectrum if input.ndim == 2 else spectrum[0]
    return spectrum if return_complex else spectrum.view_as_real()


def _transform(
    onesided: bool, input: Any, n: int | None = None, dim: int = -1, norm: str | None = None
) -> Any:
    parts = input.view_as_real() if isinstance(input, Complex) else input.float()[..., None]
    axis = dim % (parts.ndim - 1)
    size = int(n or sizes_of(parts)[axis])
    if missing := size - sizes_of(parts)[axis]:
        parts = functional.pad(parts, [0, 0] * (parts.ndim - 1 - axis) + [0, missing])

    def compute(x: Tensor) -> Tensor:
        values = x[..., 0] if x.shape[-1] == 1 else torch.view_as_complex(x.contiguous())
        return torch.view_as_real(
            (torch.fft.rfft if onesided else torch.fft.fft)(values, dim=axis + 1)
        ).clone()

    # ONNX keeps the first axis for a batch.
    spectrum = as_onnx_op("DFT", compute, parts[None], axis_i=axis + 1, onesided_i=int(onesided))[0]
    divisor = {"ortho": math.sqrt(size), "forward": size}.get(norm or "")
    return Complex.from_last_axis(spectrum / divisor if divisor else spectrum)


TRACER_REWRITES["fft_rfft"], TRACER_REWRITES["fft_fft"] = (
    partial(_transform, True),
    partial(_transform, False),
)


@replaces("view_as_complex", table=TRACER_REWRITES)
def view_as_complex(input: Tensor) -> Complex:
    return Complex.from_last_axis(input)


@replaces("complex", table=TRACER_REWRITES)
def from_parts(real: Tensor, imag: Tensor) -> Complex:
    return Complex(*torch.broadcast_tensors(real, imag))


def _window(name: str, length: Any, *args: Any, **options: Any) -> Tensor:
    """The tracer cannot export most windows, but each is a constant."""
    return torch.from_numpy(getattr(torch, name)(int(length), *args, **options).numpy())


for _kind in ("hann", "hamming", "blackman", "bartlett", "kaiser"):
    TRACER_REWRITES[f"{_kind}_window"] = partial(_window, f"{_kind}_window")
