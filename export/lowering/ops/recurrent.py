"""Recurrent layers"""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from export.ir.graph import constant
from export.ir.sizes import varies
from export.lowering.arithmetic import add, broadcast, clip, compare, mul, select, sub
from export.lowering.looping import Results, is_unrolled, scan
from export.lowering.movement import concatenate, split, take_ranges
from export.lowering.registry import LOWERINGS, fixed, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array, Shape

_State: TypeAlias = Value | Array  # (batch, units)
_Activation: TypeAlias = Callable[[Value], Value]


class _Cell(NamedTuple):
    given: list[Value]  # The input's shares of the gates, as (steps, batch, gates).
    step: Callable[[list[_State], list[_State]], list[_State]]  # It takes their rows, and the states.


class _Dense:
    """Every step reads the same two constants."""

    def __init__(self, weights: Array, bias: Array, source: str) -> None:
        self._weights, self._bias, self._source = constant(weights), constant(bias), source

    def __call__(self, x: _State) -> _State:
        if not isinstance(x, Value):
            return x @ self._weights.values.T + self._bias.values
        if x.shape[1] != self._weights.shape[1]:
            raise ValueError(f"{x.shape[1]} features for weights that take {self._weights.shape[1]}")
        y = x.builder.emit(
            "FULLY_CONNECTED", [x.plain(), self._weights, self._bias], fusedActivationFunction="NONE"
        )
        y.source = self._source
        return x.builder.value(y)


@dataclass
class _Direction:
    """Holds the weights of one direction, with the gates stacked on their first axis."""

    index: int
    x: Value  # (steps, batch, features)
    w: Array
    r: Array
    bias: Array
    activations: list[_Activation]

    def gates(self, start: int, stop: int) -> tuple[Value, _Dense]:
        """Computes the input's share of these gates for all steps at once, and gives the state's layer."""
        rows = slice(start * self.r.shape[1], stop * self.r.shape[1])
        input_bias, state_bias = np.split(self.bias, 2)
        g, (steps, batch, features) = self.x.builder, self.x.shape
        given = _Dense(self.w[rows], input_bias[rows], g.source)(self.x.reshape([steps * batch, features]))
        by_step = g.lift(given).reshape([steps, batch, given.shape[1]])
        return by_step, _Dense(self.r[rows], state_bias[rows], g.source)


def _lstm_cell(side: _Direction, peepholes: Array | None, coupled: bool) -> _Cell:
    given, recur = side.gates(0, 4)
    gate, candidate, squash = side.activations

    def step(rows: list[_State], state: list[_State]) -> list[_State]:
        (hidden, cell), units = state, side.r.shape[1]
        sums = add(rows[0], recur(hidden))
        if peepholes is None:  # One op for all the gates keeps the file small.
            enter, show, keep, _ = split(gate(sums), 1, [units] * 4)
        else:
            (i, o, f, _), (to_i, to_o, to_f) = split(sums, 1, [units] * 4), np.split(peepholes[side.index], 3)
            enter, keep = gate(add(i, _times(cell, to_i))), gate(add(f, _times(cell, to_f)))
        new = mul(enter, candidate(take_ranges(sums, {1: range(3 * units, 4 * units)})))
        if isinstance(cell, Value) or cell.any():
            new = add(mul(sub(1.0, enter) if coupled else keep, cell), new)
        if peepholes is not None:
            show = gate(add(o, mul(new, to_o)))
        return [mul(show, squash(new)), new]

    return _Cell([given], step)


def _times(state: _State, weights: Array) -> _State:
    return mul(state, weights) if isinstance(state, Value) else state * weights


def _gru_cell(side: _Direction, linear_before_reset: bool) -> _Cell:
    (given, recur), (given_new, recur_new) = side.gates(0, 2), side.gates(2, 3)
    gate, candidate = side.activations

    def step(rows: list[_State], state: list[_State]) -> list[_State]:
        (hidden,) = state
        keep, reset = split(gate(add(rows[0], recur(hidden))), 1, [hidden.shape[1]] * 2)
        recalled = mul(reset, recur_new(hidden)) if linear_before_reset else recur_new(mul(reset, hidden))
        new = candidate(add(rows[1], recalled))
        return [add(new, mul(keep, sub(hidden, new)))]

    return _Cell([given, given_new], step)


def _rnn_cell(side: _Direction) -> _Cell:
    given, recur = side.gates(0, 1)
    return _Cell([given], lambda rows, state: [side.activations[0](add(rows[0], recur(state[0])))])


def _register(op_type: str, usual_activations: list[str]) -> None:
    @lowers(op_type, limits="constant weights")
    def lowering(
        g: Builder,
        x: Value,
        w: Array,
        r: Array,
        b: Array | None = None,
        sequence_lens: Value | Array | None = None,
        initial_h: Value | Array | None = None,
        initial_c: Value | Array | None = None,
        p: Array | None = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[bytes] = (),
        clip: float = math.inf,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> list[Value]:
        w, r = fixed(w, "weights"), fixed(r, "weights")
        b = np.zeros((len(r), 2 * r.shape[1])) if b is None else fixed(b, "bias")
        swap = [1, 0, 2] if layout else [0, 1, 2]
        x, count = x.transpose(swap), len(usual_activations)
        names = [name.decode() for name in activations] or usual_activations * len(r)
        numbers = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
        functions = [_activation(g, name, numbers, clip) for name in names]
        blank, final_shape = np.zeros((len(r), 1, r.shape[2]), np.float32), (len(r), x.shape[1], r.shape[2])
        starts = [
            _unstacked(blank if each is None else each.transpose(swap))
            for each in ((initial_h, initial_c) if op_type == "LSTM" else (initial_h,))
        ]
        runs = []
        for index in range(len(r)):
            side = _Direction(index, x, w[index], r[index], b[index], functions[index * count :][:count])
            if op_type == "LSTM":
                cell = _lstm_cell(side, None if p is None else fixed(p, "weights"), bool(input_forget))
            else:
                cell = _gru_cell(side, bool(linear_before_reset)) if op_type == "GRU" else _rnn_cell(side)
            reverse = bool(index) or direction == "reverse"
            runs.append(_run(g, cell, [each[index] for each in starts], sequence_lens, reverse))
        sequences, *finals = zip(*runs, strict=True)
        # The directions lie side by side, as the next layer wants them.
        y = concatenate(g, sequences, 1).reshape([*x.shape[:2], len(r), r.shape[2]])
        return [
            y.transpose([1, 0, 2, 3] if layout else [0, 2, 1, 3]),
            *(concatenate(g, final, 0).reshape(final_shape).transpose(swap) for final in finals),
        ]


_register("LSTM", ["Sigmoid", "Tanh", "Tanh"])
_register("GRU", ["Sigmoid", "Tanh"])
_register("RNN", ["Tanh"])


def _activation(g: Builder, name: str, numbers: dict[str, Iterator[float]], limit: float) -> _Activation:
    """The alphas and betas go, in turn, to the functions that take one."""
    lowering = LOWERINGS.get(name)
    if lowering is None or lowering.signature.parameters.get("x", inspect.Parameter).annotation is not Value:
        raise UnsupportedError(f"the activation {name}")
    wanted = {key: next(numbers[key], None) for key in numbers if key in lowering.signature.parameters}
    function = functools.partial(lowering.function, g, **{k: v for k, v in wanted.items() if v is not None})
    return lambda x: function(clip(x, -limit, limit))


def _unstacked(states: Value | Array) -> list[_State]:
    if not isinstance(states, Value):
        # A start that is the same for every sample suits any batch, whatever size the exporter gave it.
        return list(states[:, :1] if (states == states[:, :1]).all() else states)
    count, batch, units = states.shape
    return list(split(states.reshape([count * batch, units]), 0, [batch] * count))


def _whole(g: Builder, start: _State, shape: Shape) -> _State:
    """In a loop, a state must have its whole shape from the start."""
    if isinstance(start, Value) or varies(shape):
        return broadcast(g.lift(start), shape)
    return np.broadcast_to(start, shape)


def _run(
    g: Builder, cell: _Cell, starts: list[_State], lengths: Value | Array | None, reverse: bool
) -> list[Value | Array]:
    """Gives the outputs as (steps * batch, units), then each last state. A finished sample rests."""
    steps, batch, units = *cell.given[0].shape[:2], starts[0].shape[1]
    if isinstance(lengths, np.ndarray) and all(length == steps for length in lengths.tolist()):
        lengths = None
    if not is_unrolled(g, steps):
        starts = [_whole(g, x, (batch, units)) for x in starts]

    def body(time: Value | Array, state: list[_State], rows: list[_State]) -> Results:
        new = cell.step(rows, state)
        if lengths is None:
            return new, new[:1]
        column = lengths.reshape([lengths.size, 1])
        if isinstance(column, Value) or isinstance(time, Value):
            live: Value | Array = compare("GREATER", column, time)
        else:
            live = column > time
        kept: list[_State] = [select(live, after, before) for after, before in zip(new, state, strict=True)]
        return kept, [select(live, new[0], 0.0)]

    lasts, (outputs,) = scan(g, steps, starts, cell.given, body, reverse)
    return [outputs.reshape([steps * batch, units]), *lasts]
