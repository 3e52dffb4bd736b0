"""Recurrent layers that the tracer fails on: over packed sequences, and an LSTM with `proj_size`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from export.capture.forms.table import FORMS, replaces, sizes_of


def _packed(name: str, x: Tensor, batch_sizes: Any, *rest: Any) -> tuple[Tensor, ...] | None:
    """The tracer fails unless the steps are unpacked again, so the last states take a size from them."""
    if not (torch.jit.is_tracing() and isinstance(batch_sizes, Tensor) and batch_sizes.ndim == 1):
        return None
    steps, *states = getattr(torch, name)(x, batch_sizes, *rest)
    padded, _ = nn.utils.rnn.pad_packed_sequence(nn.utils.rnn.PackedSequence(steps, batch_sizes))
    return steps, *(state.reshape(state.shape[0], padded.shape[1], state.shape[2]) for state in states)


for _name in ("gru", "rnn_tanh", "rnn_relu"):
    FORMS[_name] = partial(_packed, _name)


@replaces("lstm")
def lstm(x: Tensor, state: Any, weights: Any, *settings: Any) -> tuple[Tensor, ...] | None:
    if isinstance(state, Tensor):
        return _packed("lstm", x, state, weights, *settings)
    if sizes_of(state[0])[2] == sizes_of(state[1])[2]:  # It has no projection.
        return None
    has_bias, layers, _, _, bidirectional, batch_first = settings
    directions, each, time = 1 + bidirectional, 5 if has_bias else 3, int(batch_first)
    ends = []
    for layer in range(layers):
        halves = []
        for index in range(layer * directions, (layer + 1) * directions):
            on_input, on_state, *biases, projection = weights[index * each : (index + 1) * each]
            steps = functional.linear(x, on_input, biases[0] + biases[1] if biases else None).unbind(time)
            order = -1 if index % directions else 1
            h, c, outputs = state[0][index], state[1][index], []
            for step in steps[::order]:
                enter, keep, new, leave = (step + functional.linear(h, on_state)).split(sizes_of(c)[1], 1)
                c = keep.sigmoid() * c + enter.sigmoid() * new.tanh()
                h = functional.linear(leave.sigmoid() * c.tanh(), projection)
                outputs.append(h)
            halves.append(torch.stack(outputs[::order], time))
            ends.append((h, c))
        x = torch.cat(halves, 2)
    return x, torch.stack([h for h, _ in ends]), torch.stack([c for _, c in ends])
