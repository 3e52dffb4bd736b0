"""Importing the user's files and modules."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from qship import BadInputError
from qship.loading.tracebacks import is_library
from qship.names import SHARED_NAMES

_Folders = tuple[Path, ...]


class _Projects:
    """One process may load several projects, each with its own `layers.py`."""

    def __init__(self) -> None:
        self._current: _Folders = ()
        self._modules: dict[_Folders, dict[str, ModuleType]] = {(): {}}

    @contextmanager
    def within(self, folders: _Folders) -> Iterator[None]:
        if folders and folders != self._current:
            for name in self._modules[self._current]:
                sys.modules.pop(name, None)
            sys.modules.update(self._modules.setdefault(folders, {}))
            self._current = folders
        before = len(sys.modules)
        try:
            yield
        finally:
            if folders and len(sys.modules) > before:
                new = list(sys.modules.items())[before:]
                self._modules[folders].update({name: x for name, x in new if _belongs(name, x, folders)})


def _belongs(name: str, module: ModuleType, folders: _Folders) -> bool:
    known = getattr(module, "__dict__", {})
    place = known.get("__file__") or next(iter(known.get("__path__") or ()), None)
    if not isinstance(place, str) or is_library(place) or name.split(".")[0] in SHARED_NAMES:
        return False
    return any(map(Path(place).is_relative_to, folders))


PROJECTS = _Projects()


def is_file(place: str) -> bool:
    return place.lower().endswith((".py", ".ipynb")) or "/" in place or "\\" in place


def import_root(file: Path) -> Path:
    """The folder from which the file can be imported together with the package that it is part of."""
    folder = file.parent
    while (folder / "__init__.py").exists() and folder.name.isidentifier():
        folder = folder.parent
    if folder == file.parent and folder.name.isidentifier() and b"\nfrom ." in b"\n" + file.read_bytes():
        return folder.parent  # Relative imports in a package that has no __init__.py.
    return folder


def import_place(place: str) -> ModuleType:
    return _import_file(Path(place)) if is_file(place) else _import_named(place)


def _import_named(name: str) -> ModuleType:
    try:
        with _despite_its_packages(name):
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
    own_name = f"_user_{abs(hash(file))}"
    if file.suffix.lower() == ".ipynb":
        from qship.loading.notebooks import Notebook

        sys.modules[own_name] = Notebook(own_name, file)
        return sys.modules[own_name]
    parts = file.relative_to(import_root(file)).with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    if all(part.isidentifier() for part in parts):
        with _despite_its_packages(name := ".".join(parts)):
            try:
                found = importlib.util.find_spec(name)
            except ValueError:
                found = None
            if found and found.origin and Path(found.origin).resolve() == file:
                return importlib.import_module(name)
    # Its name is not importable, or belongs to a library.
    spec = importlib.util.spec_from_loader(own_name, SourceFileLoader(own_name, str(file)))
    assert spec
    assert spec.loader
    module = sys.modules[own_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _despite_its_packages(name: str) -> Iterator[None]:
    """An `__init__.py` often imports the trainer, and with it libraries that the network does not need."""
    parts, skipped = name.split("."), {}
    for package in (".".join(parts[:end]) for end in range(1, len(parts))):
        try:
            importlib.import_module(package)
        except ImportError as error:
            if not (spec := importlib.util.find_spec(package)):
                raise
            sys.modules[package], skipped[package] = importlib.util.module_from_spec(spec), error
    try:
        yield
    except ImportError as error:
        for package in skipped:
            del sys.modules[package]
        raise skipped.get(error.name or "", error) from None  # It did need the package's own names.
