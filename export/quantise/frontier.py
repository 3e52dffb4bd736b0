"""Trading size for error. The squared errors of layers roughly add up, so each can be chosen on its own."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

_FIRST_PRICE, _LAST_PRICE, _PRICE_STEP = 1e-3, 1e12, 1.2
# Doing all the work in floats costs as much as two bytes for each weight. Where even the smallest files pass,
# at lower prices, it counts for less and size decides.
_FLOAT_WORK = 2.0
_FIRST_ERROR = 0.02  # Many files pass the gate near this squared error, so the search begins there.
_ERROR_STEP = 3
_BISECTIONS = 3


@dataclass(frozen=True, eq=False)
class Option:
    """One precision for one layer."""

    precision: str
    size: int
    multiply_adds: int  # Those that it does on calibrated integers.
    float_work: float  # Its share of all the work that the network could do in floats.
    measure: Callable[[], float]

    @cached_property
    def error(self) -> float:
        """The squared error of the outputs with only this layer rounded, over their variance."""
        return self.measure()


@dataclass(frozen=True)
class Plan:
    options: tuple[Option, ...]  # One for each layer.

    @property
    def error(self) -> float:
        return sum(option.error for option in self.options)

    @property
    def size(self) -> int:
        return sum(option.size for option in self.options)


class Frontier:
    """The best plans as the price of error rises, from the smallest on. It measures only what it must."""

    def __init__(self, layers: Sequence[Sequence[Option]], weights: int, minds_speed: bool) -> None:
        self._layers, self._weights, self._minds_speed = layers, weights, minds_speed
        self._plans, self._further = list[Plan](), self._walk()

    def __iter__(self) -> Iterator[Plan]:
        for index in count():
            if index == len(self._plans):
                if not (plan := next(self._further, None)):
                    return
                self._plans.append(plan)
            yield self._plans[index]

    def within(self, error: float) -> Plan | None:
        return next((plan for plan in self if plan.error <= error), None)

    def after(self, plan: Plan, step: float = _ERROR_STEP) -> Plan | None:
        """Gives a plan with that many times less error, or else the widest."""
        wider = self.within(plan.error / step) or self._plans[-1]
        return wider if wider.error < plan.error else None

    def first_passing(
        self, passes: Callable[[Plan], bool], least_error: float, bisections: int = _BISECTIONS
    ) -> Plan | None:
        """It gives up once a plan with under `least_error` has failed."""
        failed, plan = -1, self.within(_FIRST_ERROR) or self._plans[-1]
        while not passes(plan):
            if plan.error < least_error or not (wider := self.after(plan)):
                return None
            failed, plan = self._plans.index(plan), wider
        passed = self._plans.index(plan)
        if failed < 0:  # What is hopeless is not worth a trial.
            hopeless = max(_FIRST_ERROR, plan.error) * _ERROR_STEP**2
            failed = sum(each.error > hopeless for each in self._plans[:passed]) - 1
        for _ in range(bisections):
            if passed - failed > 1:
                middle = (failed + passed) // 2
                failed, passed = (failed, middle) if passes(self._plans[middle]) else (middle, passed)
        return self._plans[passed]

    def _walk(self) -> Iterator[Plan]:
        price = _FIRST_PRICE
        yield (last := Plan(tuple(self._best(options, price) for options in self._layers)))
        while price < _LAST_PRICE and last.error:
            price *= _PRICE_STEP
            wanted = [self._best(options, price) for options in self._layers]
            # The layers change one at a time, since a single large one may be all that a budget allows.
            for index, option in enumerate(wanted):
                if option is not last.options[index]:
                    yield (last := Plan((*last.options[:index], option, *last.options[index + 1 :])))

    def _best(self, options: Sequence[Option], price: float) -> Option:
        """An option that could not win even without error is not measured."""
        float_work = min(price, _FLOAT_WORK) if self._minds_speed else 0
        costs = {each: each.size / self._weights + float_work * each.float_work for each in options}
        best, least = options[0], math.inf
        for option in sorted(options, key=costs.__getitem__):
            if costs[option] < least and (total := costs[option] + price * option.error) < least:
                best, least = option, total
        return best
