"""The data in a pickle is read from its opcodes. Nothing that it names is imported or called."""

import base64
import pickletools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_SINGLETONS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}


@dataclass(eq=False)
class Pickled:
    """Stands for what the pickle would get by calling the class or function of that name."""

    name: str
    arguments: tuple[Any, ...] = ()
    state: Any = None


def stored(entry: Mapping[str, Any]) -> Any:
    """Decode an entry of an archive's description that JSON could not hold."""
    return read_pickle(base64.b64decode(entry[":serialized:"]))


def read_pickle(content: bytes) -> Any:
    """Containers, numbers and NumPy's arrays come as themselves, and any other object as a `Pickled`."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    for opcode, argument, _ in pickletools.genops(content):
        name = opcode.name
        if name == "MARK":
            marks.append(len(stack))
        elif name == "MEMOIZE" or name.endswith("PUT"):
            memo[len(memo) if argument is None else int(argument)] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[int(argument or 0)])
        elif name == "STOP":
            break
        else:
            before = opcode.stack_before
            has_mark = pickletools.markobject in before
            start = (
                marks.pop() - before.index(pickletools.markobject) if has_mark else len(stack) - len(before)
            )
            stack[start:] = [_result(name, argument, stack[start:])] if opcode.stack_after else []
    return _with_arrays(stack.pop(), {})


def _result(opcode: str, argument: Any, operands: list[Any]) -> Any:
    first, rest = next(iter(operands), None), operands[1:]
    match opcode:
        case "GLOBAL" | "STACK_GLOBAL":
            return Pickled(".".join(operands or argument.split()))
        case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
            name = getattr(first, "name", "")
            return {} if name == "collections.OrderedDict" else Pickled(name, operands[1])
        case "BUILD" if isinstance(first, Pickled):
            first.state = rest[0]
        case "SETITEM" | "SETITEMS" if isinstance(first, dict):
            first.update(zip(rest[::2], rest[1::2], strict=True))
        case "APPEND" | "APPENDS" | "ADDITEMS" if isinstance(first, list):
            first += rest
        case "EMPTY_DICT":
            return {}
        case "EMPTY_LIST" | "EMPTY_SET":
            return []
        case _ if "TUPLE" in opcode or opcode == "FROZENSET":
            return tuple(operands)
        case _ if not operands:
            return _SINGLETONS.get(opcode, argument)
    return first


def _with_arrays(value: Any, done: dict[int, Any]) -> Any:
    """An array is whole only once the pickle has ended. `done` ends cycles, and keeps the work linear."""
    if id(value) in done:
        return done[id(value)]
    done[id(value)] = value
    if isinstance(value, dict):
        value.update({key: _with_arrays(item, done) for key, item in value.items()})
    elif isinstance(value, Pickled) and value.name.startswith("numpy."):
        done[id(value)] = _array(value)
    elif isinstance(value, Pickled):
        value.state = _with_arrays(value.state, done)
    return done[id(value)]


def _array(value: Pickled) -> Any:
    match value.name.rpartition(".")[2], value.arguments, value.state:
        case "_frombuffer", (content, kind, shape, "C" | "F" as order), _:
            pass
        case "_reconstruct", _, (_, shape, kind, is_fortran, content):
            order = "F" if is_fortran else "C"
        case "scalar", (kind, content), _:
            shape, order = (), "C"
        case _:
            return value
    if not isinstance(content, bytes | bytearray) or kind.arguments[0][0] not in "biuf":
        return value
    return np.frombuffer(content, kind.state[1] + kind.arguments[0]).reshape(shape, order=order)
