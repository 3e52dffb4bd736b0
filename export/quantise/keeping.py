"""The names of layers, and the patterns by which --keep gives them a precision of their own."""

import difflib
import glob
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from export.ir.graph import Graph, Op, Tensor
from export.quantise.tables import constant_of
from qship import BadInputError

_MOST_LISTED = 60


def layer_names(graph: Graph) -> dict[Op, str]:
    """A layer or a table has its module's name. Several in one module are numbered, as in `attention#2`."""
    modules: dict[str, dict[Tensor, list[Op]]] = {}
    for op in graph.ops:
        if tensor := constant_of(op):
            module, _, kind = op.output.source.rpartition("/")
            modules.setdefault(module or kind or op.code, {}).setdefault(tensor, []).append(op)
    return {
        op: module if len(constants) == 1 else f"{module}#{number}"
        for module, constants in modules.items()
        for number, ops in enumerate(constants.values(), 1)
        for op in ops
    }


def kept_precisions(graph: Graph, kept: Sequence[tuple[str, str]]) -> dict[Op, str]:
    """`kept` are patterns with their precisions. Where several match, the last one counts."""
    names, precisions = layer_names(graph), dict[Op, str]()
    for pattern, precision in kept:
        matching = [op for op, name in names.items() if _matches(name, pattern)]
        if not matching:
            raise _unmatched(pattern, list(dict.fromkeys(names.values())))
        precisions.update(dict.fromkeys(matching, precision))
    # Shared weights are stored once, so a pattern that matches one of their users speaks for all.
    shared = {constant_of(op): precision for op, precision in precisions.items()}
    return {op: precisions.get(op) or shared[constant_of(op)] for op in names if constant_of(op) in shared}


def as_patterns(wanted: Mapping[str, str], usual: str | None) -> list[str]:
    """Gives few values of --keep that set each layer's precision, if the others have the `usual` one."""
    current, patterns = dict.fromkeys(wanted, usual), []
    for module in ["", *sorted(_modules(wanted), key=len)]:
        pattern = glob.escape(module) or "*"
        inside = [name for name in wanted if _matches(name, pattern)]
        counts = Counter(wanted[name] for name in inside)
        if module in wanted:
            precision = wanted[module]
            is_needed = current[module] != precision
        else:
            precision = max(counts, key=counts.__getitem__)
            gain = counts[precision] - sum(current[name] == wanted[name] for name in inside)
            is_needed = gain > 1 or (usual is None and not module)
        if is_needed:
            patterns.append(f"{pattern}={precision}")
            current.update(dict.fromkeys(inside, precision))
    return patterns


def _modules(names: Iterable[str]) -> list[str]:
    """Each name, and the modules that hold it."""
    found = (name[: end.start()] for name in names for end in re.finditer(r"[.#]|$", name))
    return list(dict.fromkeys(filter(None, found)))


def _matches(name: str, pattern: str) -> bool:
    """A module stands for all that it holds."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}[.#]*")


def _unmatched(pattern: str, names: list[str]) -> BadInputError:
    close = difflib.get_close_matches(pattern, _modules(names), 1)
    hint = f"Did you mean {close[0]}? " if close else ""
    more = f", and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return BadInputError(
        f"--keep {pattern} matches no layer with weights.",
        f"{hint}The layers are: {', '.join(names[:_MOST_LISTED]) or 'none'}{more}.",
    )
