"""The effects of a notebook's statement are told from its source and that of the functions it calls."""

import ast
import re
import symtable
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path

from qship.storage.reads import is_installed

EVERY_NAME = "*"
TRAINS, WRITES = "trains", "writes a file"
WORK = {
    **dict.fromkeys(("backward", "learn"), TRAINS),
    **dict.fromkeys(("save", "save_file", "save_model", "save_pretrained", "savez", "imwrite"), WRITES),
}
_ALWAYS_CHANGING = re.compile(
    r"pop(item|left)?|setdefault|(partial_)?fit(_transform)?|load_state_dict|\w*[^_]_"
)
# These change their owner where the result is thrown away.
_CHANGING = re.compile(
    r"(append|extend|insert|update|add|remove|discard|clear|sort|reverse|shuffle|fill|put|resize|copyto"
    r"|set|load|merge|read|register)(_\w+|left)?|setattr|delattr|__set(item|attr)__"
)
_VIEWING = ("vars", "getattr", "get", "items", "values", "setdefault", "zip", "enumerate", "reversed", "view")


@dataclass
class Effects:
    binds: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)  # It changes these names' objects in place.
    work: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Function:
    node: ast.FunctionDef
    is_imported: bool


Aliases = dict[str, set[str]]  # It maps a name to those whose objects it may be, or be a part of.


class Analysis:
    """Give it the statements in order, since it follows which names stand for the same object."""

    def __init__(self, statements: list[ast.stmt]) -> None:
        self._functions: dict[str, list[_Function]] = defaultdict(list)
        self._methods: dict[str, list[_Function]] = defaultdict(list)
        self._summaries: dict[ast.FunctionDef, tuple[Effects, set[str]]] = {}
        self._aliases: Aliases = {}
        self._files: set[Path] = set()
        self.libraries: set[str] = set()  # These names come from outside the user's project.
        self._learn(statements, is_imported=False)
        assigned = (x for each in statements for x in _walk(each) if isinstance(x, ast.Name))
        self.libraries -= {x.id for x in assigned if isinstance(x.ctx, ast.Store)}

    def effects_of(self, node: ast.stmt) -> Effects:
        found = self._effects([node], self._aliases)
        found.changes |= {name for name, wholes in self._aliases.items() if wholes & found.changes}
        return found

    def _learn(self, statements: list[ast.stmt], is_imported: bool) -> None:
        nodes = [node for statement in statements for node in ast.walk(statement)]
        methods = {x for node in nodes if isinstance(node, ast.ClassDef) for x in node.body}
        for node in nodes:
            match node:
                case ast.FunctionDef():
                    table = self._methods if node in methods else self._functions
                    table[node.name].append(_Function(node, is_imported))
                case ast.ClassDef():
                    starts = (x for x in node.body if isinstance(x, ast.FunctionDef) and x.name == "__init__")
                    self._functions[node.name] += [_Function(x, is_imported) for x in starts]
                case ast.Import() | ast.ImportFrom():
                    self._learn_import(node)

    def _learn_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            files = _own_files(_full_name(node, alias))
            if not files and not getattr(node, "level", 0):
                self.libraries.add(alias.asname or alias.name.split(".")[0])
            for file in set(files) - self._files:
                self._files.add(file)
                with suppress(SyntaxError, ValueError, OSError):  # Importing it will show that.
                    self._learn(ast.parse(file.read_bytes()).body, is_imported=True)
            if alias.asname:
                self._functions[alias.asname] += self._functions[alias.name]

    def _effects(self, body: list[ast.stmt], aliases: Aliases) -> Effects:
        found = Effects()

        def change(names: Iterable[str]) -> None:
            found.changes.update(*({name} | aliases.get(name, set()) for name in names))

        def share(target: ast.expr, value: ast.expr) -> None:
            shared = {each for name in _views(value) for each in {name} | aliases.get(name, set())}
            aliases.update(dict.fromkeys(_bound(target), shared))

        lone = set()
        for node in (each for statement in body for each in _walk(statement)):
            match node:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                    found.binds.add(name)
                case ast.Import(names=names) | ast.ImportFrom(names=names):
                    found.binds.update(each.asname or each.name.split(".")[0] for each in names)
                case ast.Name(ctx=ast.Store() | ast.Del()):
                    found.binds.add(node.id)
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    change(_views(node))
                case ast.Assign(targets=targets, value=value):
                    for target in targets:
                        share(target, value)
                case (
                    ast.For(target=target, iter=value)
                    | ast.AnnAssign(target=target, value=ast.expr() as value)
                ):
                    share(target, value)
                case ast.AugAssign(target=ast.Name(id=name), value=ast.List() | ast.Dict() | ast.Set()):
                    change([name])
                case ast.Expr(value=value):
                    lone.add(value)
                case ast.Call():
                    change(self._call(node, node in lone, found))
        return found

    def _call(self, call: ast.Call, is_lone: bool, found: Effects) -> set[str]:
        """Return the names that it is given and changes. Its other effects go into `found`."""
        name, owner = _called(call), call.func.value if isinstance(call.func, ast.Attribute) else None
        is_library = bool(_views(call.func) & self.libraries)
        known = [] if is_library else self._functions[name] if owner is None else self._methods[name]
        is_method = bool(known and owner) and not is_library
        known = known or ([] if is_library else [x for x in self._functions[name] if x.is_imported])
        changed = set()
        for function in known:
            effects, parameters = self._summary(function.node)
            found.work |= effects.work
            found.changes |= effects.changes - self.libraries
            (found.changes if function.is_imported else found.binds).update(effects.binds)
            first = [owner] if is_method else [None] if function.node.name == "__init__" else []
            changed |= _arguments_for(parameters, function.node, [*first, *call.args], call.keywords)
        if name in WORK and (not known or is_method):
            found.work.add(WORK[name])
        if name == "exec":
            changed.add(EVERY_NAME)
        if (not known or is_method) and (
            _ALWAYS_CHANGING.fullmatch(name) or (is_lone and _CHANGING.fullmatch(name))
        ):
            # Of `random.shuffle(x)` it is the argument, and of `sys.path.append(x)` the owner.
            if owner and (not is_library or _views(owner) & {"sys", "os"}):
                changed |= _views(owner)
            elif call.args and name not in ("set_default_device", "set_device"):
                changed |= _views(call.args[0])
        return changed

    def _summary(self, function: ast.FunctionDef) -> tuple[Effects, set[str]]:
        """Return its effects on globals, and the parameters that it changes."""
        if function not in self._summaries:
            self._summaries[function] = Effects(), set()  # It may call itself.
            inner = self._effects(function.body, {})
            declared = {name for x in ast.walk(function) if isinstance(x, ast.Global) for name in x.names}
            parameters = {x.arg for x in ast.walk(function.args) if isinstance(x, ast.arg)}
            own = {
                x.id for x in ast.walk(function) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)
            }
            local = (own | parameters) - declared
            effects = Effects(inner.binds - local, inner.changes - local, inner.work)
            self._summaries[function] = effects, inner.changes & parameters
        return self._summaries[function]


def imports_own_code(node: ast.stmt) -> bool:
    imports = (x for x in ast.walk(node) if isinstance(x, ast.Import | ast.ImportFrom))
    return any(_own_files(_full_name(each, alias)) for each in imports for alias in each.names)


def names_needed(node: ast.stmt) -> set[str]:
    def needed(table: symtable.SymbolTable) -> Iterator[str]:
        yield from (x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced())
        for child in table.get_children():
            yield from needed(child)

    return set(needed(symtable.symtable(ast.unparse(node), "cell", "exec")))


def _full_name(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    return f"{node.module or ''}.{alias.name}".strip(".") if isinstance(node, ast.ImportFrom) else alias.name


def _own_files(name: str) -> list[Path]:
    """Find the user's files that importing it would run."""
    files, folders = [], None
    for part in name.split("."):
        if not (spec := PathFinder.find_spec(part, folders)) or is_installed(spec.origin or ""):
            break
        files += [Path(spec.origin)] if spec.origin else []
        folders = list(
            getattr(spec.submodule_search_locations, "_path", spec.submodule_search_locations) or ()
        )
    return files


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    """Walk in source order, skipping what is only defined and the variables of comprehensions."""
    yield node
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
        for child in (
            [node.iter, *node.ifs] if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node)
        ):
            yield from _walk(child)


def _called(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def _bound(target: ast.expr) -> list[str]:
    return [x.id for x in ast.walk(target) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]


def _views(node: ast.expr | None) -> set[str]:
    """Find the names whose objects the expression may give, whole or in part."""
    match node:
        case ast.Name(id=name):
            return {name}
        case ast.Attribute(value=part) | ast.Subscript(value=part) | ast.Starred(value=part):
            return _views(part)
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.BoolOp(values=parts):
            return set().union(*map(_views, parts))
        case ast.IfExp(body=first, orelse=second):
            return _views(first) | _views(second)
        case ast.Call() if _called(node) in ("globals", "locals"):
            return {EVERY_NAME}
        case ast.Call(func=function, args=arguments) if _called(node) in _VIEWING:
            return set().union(*map(_views, [function] if isinstance(function, ast.Attribute) else arguments))
    return set()


def _arguments_for(
    parameters: set[str], function: ast.FunctionDef, given: list[ast.expr | None], keywords: list[ast.keyword]
) -> set[str]:
    names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    defaults = dict(zip(reversed(names), reversed(function.args.defaults), strict=False))
    values = defaults | dict(zip(names, given, strict=False)) | {x.arg or "": x.value for x in keywords}
    return set().union(*(_views(values.get(name)) for name in parameters))
