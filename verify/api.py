"""The public function that checks. It imports the rest in a call, since a user's files may hide it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, Protocol, cast, overload

from qship.errors import naming_shortages
from qship.names import UserPackages, our_packages
from qship.results import Report
from qship.settings.declaring import Settings, from_keywords
from qship.settings.judging import CheckSettings
from qship.settings.reading import ModelArgument, PathArgument

_Keywords = ParamSpec("_Keywords")


class _Check(Protocol[_Keywords]):
    """Typing cannot put any number of files before these keywords, so the usual calls are spelled out."""

    @overload
    def __call__(self, model: ModelArgument, *_: _Keywords.args, **keywords: _Keywords.kwargs) -> Report: ...
    @overload
    def __call__(
        self, model: ModelArgument, file: PathArgument, *_: _Keywords.args, **keywords: _Keywords.kwargs
    ) -> Report: ...
    @overload
    def __call__(
        self,
        model: ModelArgument,
        file: PathArgument,
        other: PathArgument,
        *more: PathArgument,
        **keywords: Any,
    ) -> Report: ...


def _checking_with(_: Callable[_Keywords, Settings]) -> Callable[[object], _Check[_Keywords]]:
    return lambda function: cast(_Check[_Keywords], function)


@_checking_with(CheckSettings)
def check(model: ModelArgument, *files: PathArgument, **keywords: Any) -> Report:
    """Do what `qship verify` does, and write nothing. A mismatch is in the report, not raised."""
    settings, packages = from_keywords("check", CheckSettings, keywords), UserPackages.of_caller()
    with our_packages(), naming_shortages():
        from qship.processes.workers import Workers
        from verify.checking import check_files
        from verify.source import as_model

        with Workers() as workers:
            return check_files(as_model(model, packages), list(map(Path, files)), settings, workers)
