"""A Jupyter notebook acts as a module. Only the statements that a name needs run, and never the training.

What a statement that is not run would have set or changed is taken out of the module. So a network that does
use it is refused, and one that only mentions it in a method for training is not.
"""

import ast
import gc
import random
import re
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from qship import BadInputError
from qship.loading.importing import REFUSAL
from qship.loading.notebooks.cells import read_statements
from qship.loading.notebooks.effects import (
    EVERY_NAME,
    TRAINS,
    Analysis,
    Effects,
    imports_own_code,
    names_needed,
)
from qship.loading.notebooks.guard import Stopped, guarded
from qship.loading.tracebacks import describe

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_BLOCKS = (ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith, ast.Match)
_RUN_ALONE = ("append", "extend", "insert", "update", "setdefault", "add")
_PLAIN = (int, float, complex, str, bytes, range, type(None), Path, np.generic, torch.device, torch.dtype)
_REMEDY = "Assign its final value in a plain statement, or move the network into a .py file."
_SIZE, _RANDOM = re.compile(r"\.shape|\.size\(|numel|len\("), re.compile("rand|perm|choice|sample")
_MOST_OBJECTS = 100_000


@dataclass(frozen=True, eq=False)
class _Statement:
    node: ast.stmt
    cell: str
    effects: Effects
    needs: set[str]

    @property
    def sets(self) -> set[str]:
        return self.effects.binds | self.effects.changes

    @property
    def obstacle(self) -> str:
        """Say why it may not run. Notebooks do their work in loops, blocks and calls that stand alone."""
        if self.effects.work:
            return f"{min(self.effects.work)}, which qship never does"
        match self.node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=method))) if method in _RUN_ALONE:
                return ""
            case ast.Expr():
                return "is a call that stands alone, which qship never runs"
            case ast.FunctionDef() | ast.ClassDef():
                return ""
        is_block = any(isinstance(part, _BLOCKS) for part in ast.walk(self.node))
        return "is a loop or a block, which qship never runs" if is_block else ""

    def reason(self, why: str) -> str:
        text = ast.unparse(self.node).partition("\n")[0]
        return f"{self.cell}, line {self.node.lineno}: `{text[:80]}` {why}"


class Notebook(ModuleType):
    def __init__(self, name: str, file: Path) -> None:
        super().__init__(name)
        found = list(read_statements(file))
        analysis = Analysis([node for node, _ in found])
        self.__statements = [
            _Statement(x, cell, analysis.effects_of(x), names_needed(x)) for x, cell in found
        ]
        self.__analysis, self.__wanted = analysis, {EVERY_NAME, "sys"}

    def __dir__(self) -> list[str]:
        return [each.node.name for each in self.__statements if isinstance(each.node, _DEFINITIONS)]

    def __getattr__(self, name: str) -> Any:
        if not any(name in each.effects.binds for each in self.__statements):
            raise AttributeError(name)
        definition = [each for each in self.__statements if name in each.effects.binds][-1]
        if TRAINS in self.__analysis.effects_of(ast.parse(f"{name}()").body[0]).work:
            raise BadInputError(
                f"{definition.reason('trains when it is called, which qship never does')}.",
                "Name the class, or a function that only builds the network.",
            )
        self.__wanted.add(name)
        needed = set[_Statement]()
        while found := {x for x in self.__statements if x.sets & self.__wanted and not x.obstacle} - needed:
            needed |= found
            self.__wanted.update(*(each.needs for each in found))
        run = _Run(vars(self), self.__analysis.libraries)
        for each in self.__statements:
            if each in needed:
                run.execute(each)
            elif each.obstacle:
                run.leave_out(each, each.reason(each.obstacle))
        run.finish()
        if name not in vars(self):
            raise run.refusal(name) or AttributeError(name)
        return vars(self)[name]


class _Run:
    """Makes one pass through the notebook."""

    def __init__(self, names: dict[str, Any], libraries: set[str]) -> None:
        self._names, self._libraries = names, libraries
        self._reasons: dict[str, str] = {}
        self._failures: dict[str, BadInputError] = {}
        self._networks: dict[str, Any] = {}  # These are untrained, so nothing may be computed from them.
        self._drawn: dict[str, str] = {}  # These are random, so only their sizes may be used.
        names[REFUSAL] = self.refusal

    def refusal(self, name: str) -> BadInputError | None:
        if name not in self._reasons:
            return None
        usual = BadInputError(
            f"The notebook's `{name}` is needed, and depends on {self._reasons[name]}.", _REMEDY
        )
        return self._failures.get(self._reasons[name], usual)

    def execute(self, statement: _Statement) -> None:
        node, before = statement.node, _random_states()
        code = compile(ast.Module([node], []), statement.cell, "exec", dont_inherit=True)
        try:
            if isinstance(node, _IMPORTS) and not imports_own_code(node):
                exec(code, self._names)
            else:
                with guarded():
                    exec(code, self._names)
        except Stopped as stop:
            self.leave_out(statement, statement.reason(f"{stop}, which qship never does"))
            return
        except Exception as error:  # It may serve only a method that is never called.
            if not (reason := isinstance(error, NameError) and self._reasons.get(error.name or "")):
                reason = statement.reason("failed")
                self._failures[reason] = _failure(error, statement.cell)
            self.leave_out(statement, reason)
            return
        origins = [self._drawn[name] for name in statement.needs & self._drawn.keys()]
        if before != _random_states():
            origins.append(
                statement.reason("draws random numbers, which would differ from those of training")
            )
        for name in statement.effects.binds:
            self._networks.pop(name, None)
            self._drawn.pop(name, None)
        if origins and not isinstance(node, (*_DEFINITIONS, *_IMPORTS)) and not self._measures(statement):
            self._drawn.update(dict.fromkeys(statement.sets - self._libraries, origins[0]))

    def _measures(self, statement: _Statement) -> bool:
        """Notebooks run a random input through some layers to learn the size of the next."""
        text = ast.unparse(statement.node)
        are_sizes = all(isinstance(self._names.get(name), int | tuple) for name in statement.sets)
        return are_sizes and bool(_SIZE.search(text) or not _RANDOM.search(text))

    def leave_out(self, statement: _Statement, reason: str) -> None:
        effects, values = statement.effects, self._values()
        if EVERY_NAME in effects.changes:
            lost = {name for name, x in values.items() if not isinstance(x, type | FunctionType | ModuleType)}
        else:
            changed = {id(values[x]) for x in effects.changes & values.keys() if not _is_plain(values[x])}
            lost = {name for name, x in values.items() if changed and changed & _parts(x, self._names).keys()}
        if TRAINS in effects.work:
            lost |= {name for name, x in values.items() if _learns(x)}
        for name in lost:
            if isinstance(values[name], torch.nn.Module):  # The checkpoint gives it its weights.
                self._networks[name] = values[name]
        # A library that a loop imports again is still the same one.
        for name in lost | (effects.binds - (self._libraries & self._names.keys())):
            self._lose(name, reason)
        for name in effects.binds:
            self._networks.pop(name, None)

    def finish(self) -> None:
        for name, reason in self._drawn.items():
            parts = _parts(self._names.get(name), self._names).values()
            if name in self._names and not any(isinstance(part, torch.nn.Module) for part in parts):
                self._lose(name, reason)
        self._names.update(self._networks)

    def _values(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self._names.items()
            if name not in self._libraries and not re.match("__|_Notebook__", name)
        }

    def _lose(self, name: str, reason: str) -> None:
        self._names.pop(name, None)
        self._reasons[name] = reason


def _failure(error: Exception, cell: str) -> BadInputError:
    remedy = "Mend it and run the command again."
    if isinstance(error, ModuleNotFoundError):
        remedy = f"Install {error.name} beside qship, or run from the folder that holds it."
    return BadInputError(describe(error, f"running {cell}"), remedy)


def _learns(value: object) -> bool:
    return isinstance(value, torch.nn.Module) or (isinstance(value, torch.Tensor) and value.requires_grad)


def _is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN) or (isinstance(value, tuple) and all(map(_is_plain, value)))


def _parts(value: object, names: dict[str, Any]) -> dict[int, object]:
    """Find the objects that it holds, by id. A function holds only its defaults, and a library nothing."""
    found, waiting = dict[int, object](), [value]
    while waiting and len(found) < _MOST_OBJECTS:
        if id(part := waiting.pop()) in found or part is names or isinstance(part, _PLAIN):
            continue
        found[id(part)] = part
        if isinstance(part, FunctionType):
            waiting += [part.__defaults__, part.__kwdefaults__, part.__closure__]
        elif isinstance(part, type):
            waiting += vars(part).values() if part.__module__ == names["__name__"] else []
        elif not isinstance(part, ModuleType):
            waiting += gc.get_referents(part)
    return found


def _random_states() -> object:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2], torch.get_rng_state().numpy().tobytes()
