import functools
import itertools
import operator
import random

import numpy as np
import pytest

from export.ir.sizes import (
    FixedSizeError,
    Size,
    VaryingSizeError,
    at,
    dimensions,
    largest,
    maximum,
    minimum,
    sliced,
    smallest,
)
from export.lowering import lower
from tests.lowering.direct import onnx_model

DIMS = {"h": range(32, 961, 32), "n": range(1, 41)}


def test_sizes_that_are_equal_at_every_choice_are_one():
    h, n = dimensions(DIMS).values()
    assert (h + 1) // 2 * 2 is h
    assert (n + 1) // 2 * 2 != n
    assert h * n * 384 // (n * h) == 384
    assert (smallest(h * n), largest(h * n)) == (32, 38400)


def test_a_plain_number_is_refused_unless_every_choice_agrees():
    h, n = dimensions(DIMS).values()
    assert h >= 32 and not n > 40
    for needs_number in (int, range, lambda size: size < h, lambda size: size / 2):
        with pytest.raises(VaryingSizeError):
            needs_number(n)


def test_too_many_choices_to_list_keep_their_bounds_and_parities():
    h, w = dimensions({"h": range(1, 4097), "w": range(1, 100_000)}).values()
    assert largest(h * w) == 4096 * 99_999 and smallest(h - w) == -99_998
    assert h // 2 * 2 != h and (w + 1) // 2 + w // 2 is w


def in_c(size, choice):
    if not isinstance(size, Size) or size.operator == "dim":
        return at(size, choice)
    a, b = (in_c(operand, choice) for operand in size.operands)
    if size.operator in ("//", "%"):
        assert a >= 0 and b > 0
    operations = {"+": operator.add, "-": operator.sub, "*": operator.mul, "min": min, "max": max}
    return (operations | {"//": operator.floordiv, "%": operator.mod})[size.operator](a, b)


def test_random_expressions_agree_with_python_and_never_divide_a_negative_number():
    draw = random.Random(0)
    choice = {"h": 96, "n": 7}
    for _ in range(200):
        pairs = [*zip(dimensions(DIMS).values(), choice.values(), strict=True), (3, 3), (-50, -50)]
        for _ in range(4):
            combine = draw.choice(
                [operator.add, operator.sub, operator.floordiv, operator.mod, maximum, minimum]
            )
            first = draw.choice(pairs)
            second = draw.choice(pairs[:4] if combine in (operator.floordiv, operator.mod) else pairs)
            pairs.append(tuple(map(combine, first, second)))
        assert all(in_c(size, choice) == number for size, number in pairs)


def test_slices_take_what_pythons_do():
    (n,) = dimensions({"n": range(1, 8)}).values()
    ends = (None, 0, 2, 5, -1, -4, 2**63 - 1, -(2**63))
    for part in itertools.starmap(slice, itertools.product(ends, ends, (1, 2, -1, -3))):
        for length in range(1, 8):
            start, count, step = (at(size, {"n": length}) for size in sliced(n, part))
            assert [start + step * index for index in range(count)] == list(range(length)[part])


@pytest.mark.parametrize(("share", "is_regular"), [(0.75, True), (0.7, False)])
def test_a_size_that_is_rounded_from_a_float_is_followed_exactly_or_refused(share, is_regular):
    """In float64, 0.7 times 90 lies just under 63, so no quotient of whole numbers gives that size."""
    body = """n = Shape(x) real = Cast<to=11>(n) part = Mul(real, share) end = Cast<to=7>(part)
        y = Slice(x, start, end)"""
    model = onnx_model(body, np.zeros(9, np.float32), share=share, start=[0])
    lowering = functools.partial(lower, model, [("n",)], dims={"n": range(2, 200)})
    if not is_regular:
        with pytest.raises(FixedSizeError, match="Slice with an input whose axis 0 varies with n"):
            lowering()
        return
    (size,) = lowering()[0].outputs["y"].shape
    assert [at(size, {"n": n}) for n in range(2, 200)] == [int(n * share) for n in range(2, 200)]
