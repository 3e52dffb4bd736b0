"""This imports the user's files and modules."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from qship import BadInputError
from qship.loading.tracebacks import is_library
from qship.names import SHARED_NAMES
from qship.settings.paths import is_file
from qship.storage.reads import Reads, is_installed, stamp_of, watching

REFUSAL = "__refusal__"  # This function in a notebook's globals says why a name is missing there.
_Folders = tuple[Path, ...]


@dataclass
class _Project:
    """A module stays imported for the next model that names the same files, so what it read counts again."""

    modules: dict[str, ModuleType] = field(default_factory=dict)
    imports_read: Reads = field(default_factory=Reads)
    calls_read: dict[tuple[str, ...], Reads] = field(default_factory=dict)  # They may be cached too.


class _Projects:
    """One process may load several projects, each with its own `layers.py`."""

    def __init__(self) -> None:
        self._current = _Project()
        self._all: dict[tuple[_Folders, frozenset[str]], _Project] = {}

    def find(self, folders: _Folders, places: Iterable[str]) -> _Project:
        """If one of its files has changed, all are imported afresh."""
        key = folders, frozenset(places)
        stamps = self._all.setdefault(key, _Project()).imports_read.files
        if any(stamp_of(path) != stamp for path, stamp in stamps.items()):
            self._all[key] = _Project()
        return self._all[key]

    @contextmanager
    def within(self, project: _Project, folders: _Folders, calls_read: Reads) -> Iterator[None]:
        if folders and project is not self._current:
            for name in self._current.modules:
                sys.modules.pop(name, None)
            sys.modules.update(project.modules)
            self._current = project
        before = len(sys.modules)
        try:
            with watching() as reads:
                yield
        finally:
            new = list(sys.modules.items())[before:] if folders and len(sys.modules) > before else []
            packages = {name for name, _ in new} | project.modules.keys()
            own = {name: x for name, x in new if _belongs(name, x, folders, packages)}
            project.modules.update(own)
            (project.imports_read if own else calls_read).add(reads)


def _belongs(name: str, module: ModuleType, folders: _Folders, packages: set[str]) -> bool:
    known = getattr(module, "__dict__", {})
    place = known.get("__file__") or next(iter(known.get("__path__") or ()), None)
    if not isinstance(place, str) or is_library(place) or name.split(".")[0] in SHARED_NAMES:
        return False
    # A package may also be on the path or installed as editable. Only its Python files can be imported twice.
    is_source = place.endswith(".py") and name.split(".")[0] in packages and not is_installed(place)
    return is_source or any(map(Path(place).is_relative_to, folders))


PROJECTS = _Projects()


def import_root(file: Path) -> Path:
    """Return the folder from which the file can be imported together with its package."""
    folder = file.parent
    while (folder / "__init__.py").exists() and folder.name.isidentifier():
        folder = folder.parent
    if folder == file.parent and folder.name.isidentifier() and b"\nfrom ." in b"\n" + file.read_bytes():
        return folder.parent  # It has relative imports, in a package with no __init__.py.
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
