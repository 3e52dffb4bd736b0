"""What a runtime must offer. Each one lives in a worker process, so it may crash or hang."""

from typing import Protocol

from qship.arrays import Array
from qship.formats.signature import Signature


class Runner(Protocol):
    """One file, loaded on one runtime."""

    version: str

    def __init__(self, content: bytes, signature: Signature) -> None:
        """Raise NotInstalledError if the runtime is missing. Any other error means that it refuses the file.

        `signature` lists the file's inputs and outputs in the order of its main graph. A class that sets
        `opens_paths` gets a large file as a Path.
        """

    def run(self, inputs: list[Array]) -> tuple[list[Array], float]:
        """Invoke the file once per index of the arrays' first axis, and stack each output likewise.

        Twenty boards at batch 1 arrive as (20, 1, 6, 7) and leave as (20, 1, 7). Also returns the
        seconds spent inside the runtime.
        """

    def close(self) -> None: ...
