"""The inverse of a short-time Fourier transform, without the tables of every sample that exporters write."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.capture.rewrites.table import REWRITES, replaces


def whole_window(window: Tensor | None, width: int, size: int) -> Tensor:
    window = torch.ones(width) if window is None else window
    return functional.pad(window, [(size - width) // 2, (size - width + 1) // 2]) if width < size else window


@replaces("istft")
def istft(
    input: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor | None:
    if return_complex:
        return None
    size = int(n_fft)
    hop, window = int(hop_length or size // 4), whole_window(window, int(win_length or size), size)
    spectra = (input if input.ndim == 3 else input[None]).transpose(1, 2)
    frames = REWRITES.get("fft_irfft", torch.fft.irfft)(spectra, size, -1, "ortho" if normalized else None)
    # The envelope is made to depend on the input, or the file would hold one number for each sample.
    envelope = _overlapped(frames[:1, :, :1] * 0 + window * window, size, hop)
    signal, start = _overlapped(frames * window, size, hop), size // 2 if center else 0
    end = (frames.shape[1] - 1) * hop + size - (start if length is None else 0)
    signal = signal[:, start:end] / envelope[:, start:end].clamp(min=1e-11)
    if length is not None:
        signal = functional.pad(signal, [0, length])[:, :length]
    return signal if input.ndim == 3 else signal[0]


def _overlapped(frames: Tensor, size: int, hop: int) -> Tensor:
    """Adds up frames that start `hop` apart. Rows that are read one block short shift by that block."""
    parts, batch = -(-size // hop), frames.shape[0]
    blocks = functional.pad(frames, [0, parts * hop - size, 0, parts]).reshape(batch, -1, parts, hop)
    rows = blocks.transpose(1, 2).reshape(batch, -1)[:, : -parts * hop]
    return rows.reshape(batch, parts, -1).sum(1)
