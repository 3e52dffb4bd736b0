"""The tracer needs these Fourier transforms. The dynamo exporter has its own."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.capture.rewrites.overlaps import whole_window
from export.capture.rewrites.table import REWRITES, replaces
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
    frames = REWRITES["unfold"](signal, 1, size, hop_length or size // 4) * whole_window(window, width, size)
    spectrum = _transform(onesided is not False, frames, norm="ortho" if normalized else None).transpose(1, 2)
    spectrum = spectrum if input.ndim == 2 else spectrum[0]
    return spectrum if return_complex else spectrum.view_as_real()


def _transform(
    onesided: bool, input: Any, n: int | None = None, dim: int = -1, norm: str | None = None
) -> Any:
    parts = _parts(input)
    axis = dim % (parts.ndim - 1)
    size = int(n or parts.shape[axis])
    parts = _resized(parts, axis, size)

    def compute(x: Tensor) -> Tensor:
        values = x[..., 0] if x.shape[-1] == 1 else torch.view_as_complex(x.contiguous())
        return torch.view_as_real(
            (torch.fft.rfft if onesided else torch.fft.fft)(values, dim=axis + 1)
        ).clone()

    # ONNX keeps the first axis for a batch.
    spectrum = as_onnx_op("DFT", compute, parts[None], axis_i=axis + 1, onesided_i=int(onesided))[0]
    divisor = {"ortho": math.sqrt(size), "forward": size}.get(norm or "")
    return Complex.from_last_axis(spectrum / divisor if divisor else spectrum)


def _parts(x: Any) -> Tensor:
    if isinstance(x, Complex):
        return x.view_as_real()
    return torch.view_as_real(x) if x.is_complex() else x.float()[..., None]


def _resized(parts: Tensor, axis: int, size: int) -> Tensor:
    missing = size - int(parts.shape[axis])
    return functional.pad(parts, [0, 0] * (parts.ndim - 1 - axis) + [0, missing]) if missing else parts


@replaces("fft_ifft", table=TRACER_REWRITES)
def ifft(input: Any, n: int | None = None, dim: int = -1, norm: str | None = None) -> Complex:
    """It is the forward transform between two conjugates, and so shares that one's tables."""
    opposite = {"ortho": "ortho", "forward": None}.get(norm or "", "forward")
    return _transform(False, Complex.of(input).conj(), n, dim, opposite).conj()


@replaces("fft_irfft", table=TRACER_REWRITES)
def irfft(input: Any, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """Each bin stands for its mirror image too. Few versions of onnxruntime have this form of DFT."""
    parts = Complex.of(input).view_as_real()
    axis = dim % (parts.ndim - 1)
    size = int(n or 2 * (parts.shape[axis] - 1))
    counts = torch.tensor([2.0 if 2 * index % size else 1.0 for index in range(size // 2 + 1)])
    parts = _resized(parts, axis, size // 2 + 1) * counts.reshape(-1, *[1] * (parts.ndim - 1 - axis))
    return ifft(Complex.from_last_axis(parts), size, axis, norm).real


def _along_axes(
    name: str,
    usual: Sequence[int] | None,
    input: Any,
    s: Sequence[int] | None = None,
    dim: Sequence[int] | int | None = None,
    norm: str | None = None,
) -> Any:
    """`name` is the transform of the last axis. A real signal is its first input, or its last result."""
    axes = [dim] if isinstance(dim, int) else list(dim or usual or range(-len(s) if s else -input.ndim, 0))
    sizes = [None if size == -1 else size for size in s or [-1] * len(axes)]
    names = ["ifft" if name.startswith("i") else "fft"] * (len(axes) - 1) + [name]
    steps = list(zip(names, sizes, axes, strict=True))
    for each, size, axis in steps if name == "irfft" else steps[::-1]:
        input = TRACER_REWRITES[f"fft_{each}"](input, size, axis, norm)
    return input


TRACER_REWRITES["fft_rfft"] = partial(_transform, True)
TRACER_REWRITES["fft_fft"] = partial(_transform, False)
for _name in ("fft", "ifft", "rfft", "irfft"):
    TRACER_REWRITES[f"fft_{_name}2"] = partial(_along_axes, _name, (-2, -1))
    TRACER_REWRITES[f"fft_{_name}n"] = partial(_along_axes, _name, None)


@replaces("polar", table=TRACER_REWRITES)
def polar(abs: Tensor, angle: Tensor) -> Complex:
    return Complex(abs * angle.cos(), abs * angle.sin())


@replaces("mul", "__mul__", "__rmul__", table=TRACER_REWRITES)
def times_complex(input: Any, other: Any) -> Complex | None:
    """`1j * phase` is where a vocoder's complex numbers begin."""
    if isinstance(input, Tensor) and isinstance(other, complex) and not input.is_complex():
        return Complex(input * other.real, input * other.imag)
    return None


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
