"""From `--domain` to a Domain, and calling a user's one with samples in our own form."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qship.arrays import Array
from qship.domain import Domain, Named
from qship.errors import BadInputError
from qship.formats.signature import TensorSpec
from qship.loading.user_code import UserCode, is_code_reference
from verify.builtin import DOMAINS

_MEMBERS = ("samples", "scores", "measure", "legal", "show", "misreadings")


class UserDomain(Domain):
    """The user's object, with the defaults for what it lacks and its errors shown as theirs."""

    def __init__(self, theirs: Any, code: UserCode) -> None:
        self._theirs, self._code, self.name = theirs, code, type(theirs).__name__
        if not any(callable(getattr(theirs, member, None)) for member in _MEMBERS):
            raise BadInputError(
                f"The domain is a {self.name}, which has none of the methods {', '.join(_MEMBERS)}.",
                "Subclass qship.Domain, as docs/api.md shows.",
            )
        self.samples_name = getattr(theirs, "samples_name", self.samples_name)
        self.choice_name = getattr(theirs, "choice_name", self.choice_name)
        self.measure_name = getattr(theirs, "measure_name", self.measure_name)

    def samples(self, count: int, rng: np.random.Generator) -> Any:
        return self._call("samples", count, rng)

    def scores(self, inputs: Named, outputs: Named) -> Array | None:
        return _as_array(self._call("scores", inputs, outputs))

    def measure(self, inputs: Named, expected: Named, actual: Named) -> Array | float | None:
        return self._call("measure", inputs, expected, actual)

    def legal(self, inputs: Named) -> Array | None:
        return _as_array(self._call("legal", inputs))

    def show(self, inputs: Named) -> str:
        return str(self._call("show", inputs))

    def misreadings(self, inputs: Named) -> Mapping[str, Named]:
        return self._call("misreadings", inputs)

    def _call(self, member: str, *arguments: Any) -> Any:
        with self._code.running(f"calling {self.name}.{member}"):
            return (getattr(self._theirs, member, None) or getattr(Domain(), member))(*arguments)


def _as_array(result: Any) -> Array | None:
    return None if result is None else np.asarray(result)


def user_domain(setting: object) -> UserDomain | None:
    """Load the user's domain, or give None if the setting names a built-in one."""
    if not isinstance(setting, str):
        return UserDomain(setting() if isinstance(setting, type) else setting, UserCode([]))
    if setting in (*DOMAINS, "none"):
        return None
    if not is_code_reference(setting):
        raise BadInputError(
            f"There is no domain {setting!r}.",
            f"Give {', '.join(DOMAINS)}, none, or your own as FILE.py:NAME.",
        )
    code = UserCode([setting])
    found = code.find(setting)
    with code.running(f"building {setting}"):
        return UserDomain(found() if callable(found) else found, code)


def own_measure(domain: Domain, inputs: Named, expected: Named, actual: Named) -> float | None:
    """The mean of what the domain's measure gives for these samples."""
    if (kept := domain.measure(inputs, expected, actual)) is None:
        return None
    values = np.asarray(kept)
    if values.dtype.kind not in "biuf" or not values.size or not (np.abs(values) <= 1 + 1e-5).all():
        raise BadInputError(
            "The domain's measure gave something other than numbers of up to 1.",
            "Return how much was kept, from 0 to 1: one number, or one for each sample.",
        )
    return float(values.mean())


def by_name(specs: Sequence[TensorSpec], stacks: Sequence[Array]) -> Named:
    """Our stacks of calls as a domain sees them: with the samples of all calls along the first axis."""
    return {
        spec.name: stack.reshape(-1, *stack.shape[2:]) if stack.ndim > 1 else stack
        for spec, stack in zip(specs, stacks, strict=True)
    }
