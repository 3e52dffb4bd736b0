"""An activation is one tensor that a network or a file computed on one input."""

from dataclasses import dataclass

from qship.arrays import Array


@dataclass(frozen=True)
class Activation:
    op: str
    name: str
    module: str
    sources: tuple[int, ...]  # The earlier layers that it reads, by position.
    value: Array
    output: int | None = None  # Which of the model's outputs it is.


def without_wrappers(module_path: str) -> str:
    """Our wrappers hold the user's network as `qship_inner`, a name that means nothing to the user."""
    return ".".join(part for part in module_path.split(".") if part != "qship_inner")
