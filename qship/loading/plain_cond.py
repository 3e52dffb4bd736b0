"""`torch.cond` runs as the Python `if` that it stands for, so capture sees it as it sees any branch."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


def _plain(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()
) -> Any:
    return true_fn(*operands) if pred else false_fn(*operands)


@contextmanager
def plain_cond() -> Iterator[None]:
    """The function's code is replaced, since a user's module may have imported it by name."""
    if not (torch := sys.modules.get("torch")):  # Code that only gives samples may run without it.
        yield
        return
    operator: Any = type(torch.ops.higher_order.cond)  # An exported program calls this.
    saved = torch.cond.__code__, operator.__call__
    torch.cond.__code__, operator.__call__ = _plain.__code__, staticmethod(_plain)
    try:
        yield
    finally:
        torch.cond.__code__, operator.__call__ = saved
