"""Our packages have names that users give their own files too. This keeps the two apart.

Exactly one side owns those names at a time. qship's code runs under `our_packages()` and the user's
under `UserPackages.active()`, so even an import inside a `forward` method finds the right `model`.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parent.parent
SHARED_NAMES = ("model", "train", "verify", "export", "web_demo")


def drop_current_folder() -> None:
    """`python -m` puts the current folder first on the path, where a `model.py` would hide ours."""
    here = Path.cwd().resolve()
    if here != ROOT and sys.path and Path(sys.path[0]).resolve() == here:
        del sys.path[0]


class _Owner:
    """The modules that one side has imported under the shared names, and where it finds more."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = [str(folder) for folder in folders]
        self.modules: dict[str, ModuleType] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # Searching these folders alone lets a folder without `__init__.py` win too.
        return PathFinder.find_spec(name, self.folders) if name in SHARED_NAMES else None

    @contextmanager
    def owning(self, names: Sequence[str]) -> Iterator[None]:
        displaced = _take_modules(names)
        sys.modules.update({key: self.modules.pop(key) for key in _under(names, self.modules)})
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.modules.update(_take_modules(names))
            sys.modules.update(displaced)


def _under(names: Sequence[str], modules: dict[str, ModuleType]) -> list[str]:
    prefixes = tuple(f"{name}." for name in names)
    return [key for key in list(modules) if key in names or key.startswith(prefixes)] if names else []


def _take_modules(names: Sequence[str]) -> dict[str, ModuleType]:
    return {key: sys.modules.pop(key) for key in _under(names, sys.modules)}


def _is_foreign(name: str) -> bool:
    """Tell whether `import name` would give the caller something other than our package."""
    module = sys.modules.get(name)
    spec = PathFinder.find_spec(name) if module is None else None
    if module is None and (spec is None or spec.origin is None):
        return False
    origin = spec.origin if spec else getattr(module, "__file__", None)
    return origin is None or Path(origin).resolve().parent != ROOT / name


_ours = _Owner([ROOT])


@contextmanager
def our_packages() -> Iterator[None]:
    """API calls run in this, since the calling program may have its own `model`, `train` or `verify`."""
    with _ours.owning([name for name in SHARED_NAMES if _is_foreign(name)]):
        yield


class UserPackages:
    """The import context of the user's code: their folders first, also for our package names."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._owner = _Owner([folder for folder in folders if folder.resolve() != ROOT])
        self._names = [name for name in SHARED_NAMES if self._owner.find_spec(name)]
        self._folders = [str(folder) for folder in folders]

    @classmethod
    def of_caller(cls) -> "UserPackages":
        """Capture the caller's import context. Do so before entering `our_packages()`."""
        packages = cls()
        packages._names = [name for name in SHARED_NAMES if _is_foreign(name)]
        packages._owner.folders = list(sys.path)
        packages._owner.modules = {key: sys.modules[key] for key in _under(packages._names, sys.modules)}
        return packages

    @contextmanager
    def active(self) -> Iterator[None]:
        sys.path[:0] = self._folders
        try:
            with self._owner.owning(self._names):
                yield
        finally:
            for folder in self._folders:
                if folder in sys.path:
                    sys.path.remove(folder)
