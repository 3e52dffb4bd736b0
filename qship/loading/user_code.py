"""Importing and calling the user's code, and showing its errors as theirs."""

import importlib
import importlib.util
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from qship import BadInputError, QshipError
from qship.errors import first_line
from qship.names import ROOT, SHARED_NAMES, UserPackages

if TYPE_CHECKING:
    from torch import nn

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *(str(ROOT / name) + os.sep for name in (*SHARED_NAMES, "qship")),
    "<",
)


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)


def is_code_reference(text: str) -> bool:
    return ":" in text or "." in text


def _split(reference: str) -> tuple[str, str]:
    """`net.py:Net`, `package.net:Net`, `package.net.Net` or `net.py` as a place and a name."""
    if reference.lower().endswith(".py"):
        return reference, ""
    place, _, name = reference.rpartition(":" if ":" in reference else ".")
    return place, name


def _is_file(place: str) -> bool:
    return place.lower().endswith(".py") or "/" in place or "\\" in place


def _import_root(file: Path) -> Path:
    """The folder from which the file can be imported together with the package that it is part of."""
    folder = file.parent
    while (folder / "__init__.py").exists() and folder.name.isidentifier():
        folder = folder.parent
    if folder == file.parent and folder.name.isidentifier() and b"\nfrom ." in b"\n" + file.read_bytes():
        return folder.parent  # Relative imports in a package that has no __init__.py.
    return folder


class UserCode:
    def __init__(
        self, references: Sequence[str], *, beside: Path | None = None, packages: UserPackages | None = None
    ) -> None:
        places = [_split(reference)[0] for reference in references]
        files = [Path(place).expanduser().resolve() for place in places if _is_file(place)]
        folders = [folder for file in files if file.is_file() for folder in (_import_root(file), file.parent)]
        if references or beside:
            folders.append(Path.cwd())
        if beside:
            folders.append(beside.resolve().parent)
        self._packages = packages or UserPackages(list(dict.fromkeys(folders)))
        self._references = references
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def running(self, doing: str, remedy: str = "Mend it and run the command again.") -> Iterator[None]:
        try:
            with self._packages.active():
                yield
        except QshipError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and doing.startswith("importing"):
                remedy = f"Install {error.name} beside qship, or run from the folder that holds it."
            raise BadInputError(_describe(error, doing), remedy) from error

    @contextmanager
    def standing_in_for_main(self) -> Iterator[None]:
        """A module pickled by a training script names its class as `__main__.Net`."""
        main = sys.modules["__main__"]
        if self._references:
            sys.modules["__main__"] = self._import(_split(self._references[0])[0])
        try:
            yield
        finally:
            sys.modules["__main__"] = main

    def build(self, reference: str, arguments: Mapping[str, Any] | Sequence[Any]) -> "nn.Module":
        factory, name = self.find(reference), _split(reference)[1]
        with self.running(f"building {name}"):
            return call_factory(factory, name, arguments)

    def find(self, reference: str) -> Any:
        place, name = _split(reference)
        with self.running(f"importing {place}"):
            module = self._import(place)
        try:
            return reduce(getattr, name.split("."), module)
        except AttributeError:
            known = [key for key, value in vars(module).items() if _is_defined_in(value, module)]
            raise BadInputError(
                f"{place} has no {name}." if name else f"{reference} names a file but no class.",
                f"Write {place}:NAME, with one of: {', '.join(known) or '(it defines none)'}.",
            ) from None

    def _import(self, place: str) -> ModuleType:
        if place not in self._modules:
            self._modules[place] = _import_file(Path(place)) if _is_file(place) else _import_named(place)
        return self._modules[place]


def call_factory(
    factory: Callable[..., Any], name: str, arguments: Mapping[str, Any] | Sequence[Any]
) -> "nn.Module":
    from torch import nn

    args, keywords = ((), arguments) if isinstance(arguments, Mapping) else (arguments, {})
    if not callable(factory):
        raise BadInputError(f"{name} is not a class or a function.", "Name one that builds the network.")
    try:
        inspect.signature(factory).bind(*args, **keywords)
    except TypeError as error:
        raise BadInputError(
            f"{name}({', '.join(inspect.signature(factory).parameters)}) cannot be called: {error}.",
            """Give its arguments with --arch-args '{"name": value}', or name a function that builds it.""",
        ) from None
    network = factory(*args, **keywords)
    if not isinstance(network, nn.Module):
        raise BadInputError(f"{name} gave a {type(network).__name__}.", "It must give a torch.nn.Module.")
    return network


def _is_defined_in(value: object, module: ModuleType) -> bool:
    return callable(value) and getattr(value, "__module__", None) == module.__name__


def _import_named(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise BadInputError(
            f"There is no module {name}.", "Install it, or give its file as FILE.py:CLASS."
        ) from None


def _import_file(given: Path) -> ModuleType:
    file = given.expanduser().resolve()
    if not file.is_file():
        raise BadInputError(f"{given} does not exist.", "Give the file that defines the network.")
    parts = file.relative_to(_import_root(file)).with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    if all(part.isidentifier() for part in parts):
        name = ".".join(parts)
        try:
            found = importlib.util.find_spec(name)
        except ValueError:
            found = None
        if found and found.origin and Path(found.origin).resolve() == file:
            return importlib.import_module(name)
    # Its name is not importable, or belongs to a library.
    name = f"_user_{abs(hash(file))}"
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(file)))
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _describe(error: BaseException, doing: str) -> str:
    what = f"{type(error).__name__}: {first_line(error).partition(' Please feel free')[0]}"
    if isinstance(error, SyntaxError) and error.filename:
        where = [(error.filename, error.lineno, error.text)]
    else:
        frames = traceback.extract_tb(error.__traceback__)
        where = [(f.filename, f.lineno, f.line) for f in frames if not is_library(f.filename)]
    if not where:
        return f"{doing[0].upper()}{doing[1:]} failed: {what}"
    file, line, text = where[-1]
    return f"Your code failed while {doing}:\n  {file}, line {line}: {(text or '').strip()}\n  {what}"
