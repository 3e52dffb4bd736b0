"""The one recurrent layer that ONNX has no op for: an LSTM with `proj_size`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.capture.forms.table import replaces, sizes_of


@replaces("lstm")
def projected_lstm(
    x: Tensor, state: Any, weights: Any, *settings: Any
) -> tuple[Tensor, Tensor, Tensor] | None:
    if isinstance(state, Tensor) or sizes_of(state[0])[2] == sizes_of(state[1])[2]:  # Packed, or plain.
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
