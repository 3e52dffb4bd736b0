"""Bad memory plans are planted, and the check must catch each one."""

import math
from contextlib import suppress

import numpy as np
import pytest

from export.backends.c.sources import c_sources
from export.backends.compiled import compile_graph
from export.backends.compiled.machine import GENERIC
from export.backends.compiled.memory_check import InvalidPlanError, check_plan
from export.backends.compiled.moves import sliced, transposed
from export.backends.compiled.ops.windows import Geometry
from export.backends.compiled.program import Block, Call, Condition, Loop, Program, Reduction
from export.backends.compiled.values import allocate, apply, broadcast, look_up, stored
from export.backends.wasm.module import wasm_module
from export.ir.graph import fixed_at
from export.ir.sizes import dimensions
from tests.compiled.support import contract_of
from tests.compiled.test_fast_paths import layer

A, B, C = (allocate("float32", 4, 4) for _ in range(3))  # Each has 64 bytes.
ONE = broadcast(stored(1, "float32"), A.shape)


class Planted:
    def __init__(self, offsets, size=192, in_place=True):
        self.offsets, self.size, self.in_place = offsets, size, in_place

    def offset(self, buffer):
        return self.offsets[buffer]

    def home(self, buffer):
        return self.offsets[buffer] if self.in_place else buffer


def check(steps, a=0, b=64, c=128, setup=(), **options):
    offsets = {A.buffer: a, B.buffer: b, C.buffer: c}
    check_plan(Program([], [], steps, list(setup)), Planted(offsets, **options))


def negated(x):
    return apply("-{0}", "float32", x)


def call(*operands, **declared):
    return Call("", "", [*operands, B, *declared.get("scratch", ())], B, **declared)


@pytest.mark.parametrize("c", [-16, 132, 144])
def test_a_buffer_outside_the_arena_or_out_of_alignment(c):
    with pytest.raises(InvalidPlanError, match="outside the arena"):
        check([Loop(C, ONE)], c=c, size=200)


def test_memory_is_reused_only_after_the_last_read():
    steps = [Loop(A, ONE), Loop(B, transposed(A, [1, 0])), Loop(C, transposed(B, [1, 0]))]
    check(steps, c=0)
    with pytest.raises(InvalidPlanError, match="Step 3 needs"):
        check([*steps, Loop(B, A)], a=48, b=128, c=0)


def test_a_buffer_that_is_written_in_parts_lives_from_the_first():
    top, bottom = (Loop(sliced(A, 0, x), sliced(ONE, 0, x)) for x in (slice(2), slice(2, 4)))
    with pytest.raises(InvalidPlanError):
        check([top, Loop(B, ONE), bottom, Loop(C, A)], b=0)


def test_a_loop_needs_its_operands_again_at_the_next_turn():
    body = [Loop(B, transposed(A, [1, 0])), Loop(C, transposed(B, [1, 0]))]
    check([Loop(A, ONE), *body], c=0)
    check([Loop(A, ONE), Block(2, body)])
    with pytest.raises(InvalidPlanError, match="overwritten"):
        check([Loop(A, ONE), Block(2, body)], c=0)


def test_a_loop_keeps_what_it_has_gathered():
    body = [Loop(A, ONE), Loop(B, transposed(A, [1, 0])), Loop(C, transposed(B, [1, 0]))]
    check([Block(2, body)], c=0)
    with pytest.raises(InvalidPlanError, match="overwritten"):
        check([Block(2, body), Loop(B, C)], c=0)


def test_a_condition_lasts_until_its_second_side():
    sides = [Block(1, [Loop(B, ONE)], Condition(A, wanted)) for wanted in (True, False)]
    check([Loop(A, ONE), *sides, Loop(C, B)], c=0)
    with pytest.raises(InvalidPlanError, match="needs a condition"):
        check([Loop(A, ONE), *sides, Loop(C, B)], b=0)


def test_what_the_setup_prepares_outlives_every_call():
    steps = [Loop(B, A), Loop(C, B)]
    check([Loop(A, ONE), *steps], c=0)
    with pytest.raises(InvalidPlanError, match="the next call"):
        check(steps, c=0, setup=[Loop(A, ONE)])


@pytest.mark.parametrize("step", [Loop(B, negated(A)), call(A, replaces=A)])
def test_a_step_works_in_place_only_exactly(step):
    check([Loop(A, ONE), step], b=0)
    with pytest.raises(InvalidPlanError):
        check([Loop(A, ONE), step], b=16)


def test_a_loop_must_know_that_it_works_in_place():
    with pytest.raises(InvalidPlanError):
        check([Loop(A, ONE), Loop(B, negated(A))], b=0, in_place=False)


@pytest.mark.parametrize(
    "step",
    [
        Loop(B, apply("{0} + {1}", "float32", A, transposed(A, [1, 0]))),
        Loop(B, broadcast(sliced(A, 0, slice(1)), B.shape)),
        Loop(B, look_up("{0}[{1}]", "float32", A, stored(np.zeros(B.shape), "int32"))),
        Loop(broadcast(sliced(B, 0, slice(1)), B.shape), A, Reduction(0, "{0} + {1}")),
        call(A),
        call(A, A, replaces=A),
    ],
)
def test_steps_that_cannot_work_in_place(step):
    check([Loop(A, ONE), step])
    with pytest.raises(InvalidPlanError, match="still needs"):
        check([Loop(A, ONE), step], b=0)


@pytest.mark.parametrize("c", [0, 64])
def test_scratch_overlaps_no_operand(c):
    with pytest.raises(InvalidPlanError, match="still needs"):
        check([Loop(A, ONE), call(A, replaces=A, scratch=[C])], c=c)


@pytest.mark.parametrize(
    ("code", "least_lead"),
    [
        ("DEPTHWISE_CONV_2D", 10),  # A pixel reads from 9 pixels back, and is written meanwhile.
        ("CONV_2D", 9),  # The patches are copied first.
    ],
)
def test_an_output_trails_its_input_no_closer_than_the_window_reaches(code, least_lead):
    """The image is 8 pixels wide, and each pixel has 16 bytes."""
    program = compile_graph(
        layer(np.random.default_rng(0), code, (1, 8, 8, 4), (3, 3), "SAME"), GENERIC, "net"
    )
    (step,) = (x for x in program.steps if isinstance(x, Call))

    def plan(lead):
        offsets = dict.fromkeys(step.writes, 2048) | {step.target.buffer: 0, step.reads[0]: 16 * lead}
        return Planted(offsets, size=4096)

    check_plan(program, plan(least_lead))
    with pytest.raises(InvalidPlanError):
        check_plan(program, plan(least_lead - 1))


@pytest.mark.parametrize(("code", "stride"), [("DEPTHWISE_CONV_2D", 1), ("CONV_2D", 1), ("CONV_2D", 2)])
def test_a_lead_is_allowed_only_if_every_size_allows_it(code, stride):
    dims = {"h": range(3, 7), "w": range(3, 10)}
    graph = layer(np.random.default_rng(0), code, (2, *dimensions(dims).values(), 4), (3, 3), "SAME", stride)

    def least_lead(graph):
        program = compile_graph(graph, GENERIC, "net")
        (step,) = (x for x in program.steps if isinstance(x, Call))
        for lead in range(0, 2048, 16):
            offsets = dict.fromkeys(step.writes, 4096) | {step.target.buffer: 0, step.reads[0]: lead}
            with suppress(InvalidPlanError):
                check_plan(program, Planted(offsets, size=8192))
                return lead
        return math.inf

    needed = max(least_lead(fixed_at(graph, {"h": h, "w": w})) for h in dims["h"] for w in dims["w"])
    assert needed <= least_lead(graph) <= needed + 32 < math.inf


@pytest.mark.parametrize("write", [c_sources, wasm_module])
def test_every_compilation_is_checked(write, monkeypatch):
    monkeypatch.setattr(Geometry, "lead", lambda *_, **__: 4)
    graph = layer(np.random.default_rng(0), "DEPTHWISE_CONV_2D", (1, 8, 8, 4), (3, 3), "SAME")
    with pytest.raises(InvalidPlanError):
        write(graph, contract_of(graph), "net")
