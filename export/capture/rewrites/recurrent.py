"""An LSTM with `proj_size` is unrolled, since ONNX's LSTM has no projection."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.capture.rewrites.table import replaces


@replaces("lstm")
def lstm(x: Tensor, state: Any, weights: Any, *settings: Any) -> tuple[Tensor, ...] | None:
    if isinstance(state, Tensor) or int(state[0].shape[2]) == int(state[1].shape[2]):
        return None
    has_bias, layers, _, _, bidirectional, batch_first = settings
    directions, each, time = 1 + bidirectional, 5 if has_bias else 3, int(batch_first)
    finals = []
    for layer in range(layers):
        halves = []
        for index in range(layer * directions, (layer + 1) * directions):
            on_input, on_state, *biases, projection = weights[index * each : (index + 1) * each]
            steps = functional.linear(x, on_input, biases[0] + biases[1] if biases else None).unbind(time)
            order = -1 if index % directions else 1
            h, c, outputs = state[0][index], state[1][index], []
            for step in steps[::order]:
                enter, keep, new, leave = (step + functional.linear(h, on_state)).split(int(c.shape[1]), 1)
                c = keep.sigmoid() * c + enter.sigmoid() * new.tanh()
                h = functional.linear(leave.sigmoid() * c.tanh(), projection)
                outputs.append(h)
            halves.append(torch.stack(outputs[::order], time))
            finals.append((h, c))
        x = torch.cat(halves, 2)
    return x, torch.stack([h for h, _ in finals]), torch.stack([c for _, c in finals])
