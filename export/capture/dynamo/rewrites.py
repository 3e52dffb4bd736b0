"""Rewrites of the calls that only the dynamo exporter refuses or unrolls."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from export.capture.rewrites import recurrent
from export.capture.rewrites.table import Rewrites, replaces

DYNAMO_REWRITES: Rewrites = {}
# Each call has its ONNX op, and the order in which that op takes PyTorch's gates.
_RECURRENT = {
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_tanh": ("RNN", (0,)),
    "rnn_relu": ("RNN", (0,)),
}
_WINDOWS = {"hamming": np.hamming, "blackman": np.blackman, "bartlett": np.bartlett, "kaiser": np.kaiser}


@dataclass(frozen=True)
class _Packing:
    """Stands in for the `batch_sizes` of a packed sequence, whose data stays padded and time-major."""

    lengths: Tensor
    steps: int
    device = torch.device("cpu")

    def __getitem__(self, step: int) -> int:
        assert step == 0, "only the first of a packed sequence's batch sizes is known"
        return self.lengths.shape[0]

    def size(self, axis: int) -> int:
        return self.steps

    @classmethod
    def __torch_function__(cls, *call: Any) -> Any:
        return NotImplemented  # Having this method lets it pass for a tensor, as far as the rewrite.


@replaces("_pack_padded_sequence", table=DYNAMO_REWRITES)
def pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, _Packing]:
    x = x.transpose(0, 1) if batch_first else x
    return x, _Packing(lengths, x.shape[0])


@replaces("_pad_packed_sequence", table=DYNAMO_REWRITES)
def unpack(x: Tensor, packing: _Packing, batch_first: bool, fill: float, steps: int) -> tuple[Tensor, Tensor]:
    x = functional.pad(x, [0, 0] * (x.ndim - 1) + [0, steps - packing.steps])
    is_padding = torch.arange(steps)[:, None] >= packing.lengths
    x = x.masked_fill(is_padding[(..., *[None] * (x.ndim - 2))], fill)
    return x.transpose(0, 1) if batch_first else x, packing.lengths


def _recurrent(name: str, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """Write each layer as one ONNX op, which can also take the lengths of a packed sequence."""
    if isinstance(args[0], _Packing):
        lengths, args = args[0].lengths.int(), (*args[1:], False)
    elif name == "lstm" and (projected := recurrent.lstm(x, *args)):
        return projected
    else:
        lengths = None
    state, weights, has_bias, layers, _, _, bidirectional, batch_first = args
    (op_type, gates), directions, each = _RECURRENT[name], 1 + bidirectional, 4 if has_bias else 2
    states = state if name == "lstm" else [state]
    attributes = {
        "hidden_size": states[0].shape[2],
        "direction": "bidirectional" if bidirectional else "forward",
    }
    if name == "gru":
        attributes["linear_before_reset"] = 1
    elif name == "rnn_relu":
        attributes["activations"] = ["Relu"] * directions
    weights = [torch.cat([w.chunk(len(gates))[gate] for gate in gates]) for w in weights]
    x, finals = x.transpose(0, 1) if batch_first else x, []
    for first in range(0, layers * directions, directions):
        own = weights[first * each : (first + directions) * each]
        on_input, on_state, *biases = (torch.stack(own[kind::each]) for kind in range(each))
        initial = [part[first : first + directions] for part in states]
        y, *final = torch.onnx.ops.symbolic_multi_out(
            op_type,
            (x, on_input, on_state, torch.cat(biases, 1) if biases else None, lengths, *initial),
            attributes,
            dtypes=[x.dtype] * (1 + len(initial)),
            shapes=[(x.shape[0], *initial[0].shape), *(part.shape for part in initial)],
        )
        x = y.transpose(1, 2).flatten(2)
        finals.append(final)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))


@replaces("scaled_dot_product_attention", table=DYNAMO_REWRITES)
def attention(*args: Any, **options: Any) -> Tensor | None:
    """The exporter needs four axes. A mask broadcasts from the last axis, so it needs no new one."""
    if len(args) < 3 or args[0].ndim >= 4:
        return None
    padded = [x[(None,) * (4 - x.ndim)] for x in args[:3]]
    result = functional.scaled_dot_product_attention(*padded, *args[3:], **options)
    return result[(0,) * (4 - max(x.ndim for x in args[:3]))]


@replaces("rounded_to_bytes", table=DYNAMO_REWRITES)
def fake_quantisation(x: Tensor, scale: float, zero_point: int, low: int, high: int) -> Tensor:
    """PyTorch's own op cannot be traced with sizes that vary."""
    kind = torch.int8 if low < 0 else torch.uint8
    params = torch.tensor(scale), torch.tensor(zero_point, dtype=kind)
    whole = torch.onnx.ops.symbolic("QuantizeLinear", (x, *params), dtype=kind, shape=x.shape)
    return torch.onnx.ops.symbolic("DequantizeLinear", (whole, *params), dtype=x.dtype, shape=x.shape)


def _window(kind: str, length: int, periodic: bool = True, *shape: float, **options: Any) -> Tensor | None:
    """The exporter cannot write most windows, but each is a constant."""
    shape = (*shape, *(options[key] for key in ("alpha", "beta") if key in options))
    if kind == "kaiser":
        shape = shape or (12.0,)
    elif shape:
        return None
    values = _WINDOWS[kind](length + periodic, *shape)[:length] if length > 1 else np.ones(length)  # type: ignore[operator]
    return torch.from_numpy(values).to(options.get("dtype") or torch.float32)


DYNAMO_REWRITES.update({name: partial(_recurrent, name) for name in _RECURRENT})
DYNAMO_REWRITES.update({f"{kind}_window": partial(_window, kind) for kind in _WINDOWS})
