"""A Jupyter notebook as a module. Only the statements that a name needs are run, and never the training."""

import ast
import json
import linecache
import re
import symtable
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from qship import BadInputError
from qship.console import note
from qship.errors import first_line
from qship.text import read_text

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_CHANGING_METHODS = ("append", "extend", "insert", "update", "setdefault", "add")


@dataclass(frozen=True, eq=False)
class _Statement:
    node: ast.stmt
    cell: str
    sets: set[str]
    needs: set[str]


class Notebook(ModuleType):
    def __init__(self, name: str, file: Path) -> None:
        super().__init__(name)
        self.__statements, self.__done = list(_statements(file)), set[_Statement]()

    def __dir__(self) -> list[str]:
        return [each.node.name for each in self.__statements if isinstance(each.node, _DEFINITIONS)]

    def __getattr__(self, name: str) -> Any:
        if not any(name in each.sets for each in self.__statements):
            raise AttributeError(name)
        wanted, needed = {name, "*"}, set[_Statement]()
        while found := {each for each in self.__statements if each.sets & wanted} - needed:
            needed |= found
            wanted.update(*(each.needs for each in found))
        last = [each for each in self.__statements if name in each.sets][-1]
        for each in [each for each in self.__statements if each in needed - self.__done]:
            self.__done.add(each)
            try:
                exec(compile(ast.Module([each.node], []), each.cell, "exec", dont_inherit=True), vars(self))
            except Exception as error:  # It may serve only a method that is never called.
                if each is last:
                    raise
                note(f"Left out {each.cell}, line {each.node.lineno}: {first_line(error)}")
        return object.__getattribute__(self, name)


def _statements(file: Path) -> Iterator[_Statement]:
    try:
        cells = [
            "".join(x["source"]) for x in json.loads(read_text(file))["cells"] if x["cell_type"] == "code"
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise BadInputError(f"{file} is not a Jupyter notebook.", "Save or download it again.") from error
    for number, cell in enumerate(cells, 1):
        name = f"{file}, code cell {number}"
        linecache.cache[name] = len(cell), None, cell.splitlines(True), name
        for node in _parsed(cell):
            if sets := set(_names_set(node)):
                yield _Statement(
                    node, name, sets, set(_names_needed(symtable.symtable(ast.unparse(node), name, "exec")))
                )


def _parsed(cell: str) -> list[ast.stmt]:
    """Lines that start with % or ! are IPython's. A cell in another language holds nothing for us."""
    for source in (cell, re.sub(r"(?m)^([ \t]*)[%!].*", r"\1pass", cell)):
        try:
            return ast.parse(source).body
        except SyntaxError:
            continue
    return []


def _names_set(node: ast.AST) -> Iterator[str]:
    """Loops, and calls that stand alone, are where notebooks do their work. They set nothing."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name):
            yield name
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            yield from (each.asname or each.name.split(".")[0] for each in names)
        case ast.Assign(targets=parts) | ast.Tuple(elts=parts) | ast.List(elts=parts):
            yield from (name for part in parts for name in _names_set(part))
        case (
            ast.AnnAssign(target=part)
            | ast.AugAssign(target=part)
            | ast.Attribute(value=part)
            | ast.Subscript(value=part)
        ):
            yield from _names_set(part)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method))) if (
            method in _CHANGING_METHODS
        ):
            yield from _names_set(owner)
        case ast.If() | ast.Try() if not any(isinstance(x, ast.For | ast.While) for x in ast.walk(node)):
            yield from (name for part in (*node.body, *node.orelse) for name in _names_set(part))


def _names_needed(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced())
    for child in table.get_children():
        yield from _names_needed(child)
