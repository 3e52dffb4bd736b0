"""Samples that a reader holds in memory."""

from collections.abc import Sequence
from typing import Any

from qship.formats.signature import TensorSpec
from qship.loading.user_code import UserCode
from verify.given import GivenStream
from verify.store import Store


class GivenList(GivenStream):
    """Unlike a stream, it can be read again."""

    def __init__(self, name: str, samples: list[Any], seed: int) -> None:
        super().__init__(name, samples, UserCode([]), seed)
        self._samples = samples

    def stored_for(self, specs: Sequence[TensorSpec], most: int | None, seed: int) -> Store:
        return GivenStream(self.name, self._samples, UserCode([]), seed).stored_for(specs, most, seed)
