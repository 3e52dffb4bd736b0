"""This imports and calls the user's code, and shows its errors as theirs."""

import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from qship import BadInputError, QshipError
from qship.loading.importing import PROJECTS, REFUSAL, import_place, import_root
from qship.loading.plain_cond import plain_cond
from qship.loading.tracebacks import describe
from qship.names import UserPackages
from qship.settings.paths import is_file
from qship.storage.reads import Reads, note, note_read

if TYPE_CHECKING:
    from torch import nn


def is_code_reference(text: str) -> bool:
    return ":" in text or "." in text


def _split(reference: str) -> tuple[str, str]:
    """Split `net.py:Net`, `package.net:Net`, `package.net.Net` or `net.py` into a place and a name."""
    if reference.lower().endswith((".py", ".ipynb")):
        return reference, ""
    place, _, name = reference.rpartition(":" if ":" in reference else ".")
    return place, name


class UserCode:
    def __init__(
        self, references: Sequence[str], *, beside: Path | None = None, packages: UserPackages | None = None
    ) -> None:
        places = [_split(reference)[0] for reference in references]
        files = [Path(place).expanduser().resolve() for place in places if is_file(place)]
        folders = [folder for file in files if file.is_file() for folder in (import_root(file), file.parent)]
        if references or beside:
            folders.append(Path.cwd())
        # `build` runs in a project's folder, above the one from which the export was saved.
        folders += [x for file in files for x in file.parents if Path.cwd() in x.parents]
        if beside:
            folders.append(beside.resolve().parent)
        self._folders = tuple(dict.fromkeys(folders))
        self._packages = packages or UserPackages(self._folders)
        self._references = references
        self._modules: dict[str, ModuleType] = {}
        self._project = PROJECTS.find(self._folders, places or [str(beside)])
        self._calls_read = (
            self._project.calls_read.setdefault(tuple(references), Reads()) if references else Reads()
        )
        note(self._project.imports_read)
        for path in self._calls_read.files:
            note_read(path)
        note(Reads(listed=self._calls_read.listed, written=self._calls_read.written))

    @contextmanager
    def running(self, doing: str, remedy: str = "Mend it and run the command again.") -> Iterator[None]:
        try:
            # Warnings here are for whoever trains the network, and would recur with every sample.
            with (
                self._packages.active(),
                PROJECTS.within(self._project, self._folders, self._calls_read),
                warnings.catch_warnings(action="ignore"),
                plain_cond(),
            ):
                yield
        except QshipError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, NameError) and (refusal := _left_out_of_a_notebook(error)):
                raise refusal from error
            if isinstance(error, ModuleNotFoundError) and doing.startswith("importing"):
                remedy = f"Install {error.name} beside qship, or run from the folder that holds it."
            raise BadInputError(describe(error, doing), remedy) from error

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
            found: object = module
            for part in name.split("."):
                found = getattr(found, part, None)
            if found is not None:
                return found
            known = [
                key
                for key in dir(module)
                if key not in vars(module) or _is_defined_in(vars(module)[key], module)
            ]
        raise BadInputError(
            f"{place} has no {name}." if name else f"{reference} names a file but no class.",
            f"Write {place}:NAME, with one of: {', '.join(known) or '(it defines none)'}.",
        )

    def _import(self, place: str) -> ModuleType:
        if place not in self._modules:
            self._modules[place] = import_place(place)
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
        parameters = inspect.signature(factory).parameters.values()
        named = [x for x in parameters if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)]
        needed = [x.name for x in named if x.default is x.empty]
        example = ", ".join(f'"{key}": ...' for key in needed or ["name"])
        raise BadInputError(
            f"{name}({', '.join(x.name for x in parameters)}) cannot be called: {error}.",
            f"Give its arguments with --arch-args '{{{example}}}', or name a function that builds it.",
        ) from None
    network = factory(*args, **keywords)
    if not isinstance(network, nn.Module):
        raise BadInputError(f"{name} gave a {type(network).__name__}.", "It must give a torch.nn.Module.")
    return network


def _left_out_of_a_notebook(error: NameError) -> BadInputError | None:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals[REFUSAL](error.name) if REFUSAL in frame.f_globals else None


def _is_defined_in(value: object, module: ModuleType) -> bool:
    return callable(value) and getattr(value, "__module__", None) == module.__name__
