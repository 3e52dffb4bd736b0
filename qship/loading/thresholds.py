"""A function may compare a value with any number that it names, so probes near those are worth trying."""

import itertools
import math
from collections.abc import Iterable, Mapping
from types import CodeType, FrameType

_MOST_ITEMS = 16  # A longer collection is data.


def numbers_in_reach(frame: FrameType) -> tuple[float, ...]:
    return numbers_named_by(frame.f_code, frame.f_globals, frame.f_locals.values())


def numbers_named_by(
    code: CodeType, variables: Mapping[str, object], held: Iterable[object]
) -> tuple[float, ...]:
    """Search the code's literals, the globals that it names, `held`, and their attributes that it names."""
    level = [*code.co_consts, *(variables.get(name) for name in code.co_names), *held]
    numbers: dict[float, None] = {}
    for _ in range(4):  # This goes as deep as `self.config.limits[0]`.
        numbers |= {x: None for x in level if isinstance(x, int | float) and abs(x) < math.inf}
        level = [part for value in level for part in _parts(value, code.co_names)]
    return tuple(x for x in numbers if not isinstance(x, bool))


def _parts(value: object, names: tuple[str, ...]) -> Iterable[object]:
    if isinstance(value, dict):
        return itertools.islice(value.values(), _MOST_ITEMS)
    if type(value) in (tuple, list, set, frozenset):
        return itertools.islice(value, _MOST_ITEMS)  # type: ignore[call-overload]
    # No property is run.
    spaces = [getattr(value, "__dict__", {}), vars(type(value))]
    return [space[name] for space in spaces for name in names if name in space]
