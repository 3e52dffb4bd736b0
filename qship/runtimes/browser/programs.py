"""Finding an installed browser, and running one so that it ends with this process."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from qship.errors import NotInstalledError

T = TypeVar("T")
START_SECONDS = 120
WINDOWS_FOLDERS = ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")
# Ends the whole group when the program ends, or the pipe from this process does, as it does after a kill.
GUARD = 'exec 3<&0; (read -r _ <&3; kill 0) & "$@"; kill 0'


@dataclass(frozen=True)
class Program:
    name: str
    setting: str  # The environment variable that gives its path.
    remedy: str
    commands: tuple[str, ...]
    mac_apps: tuple[str, ...] = ()  # Inside an Applications folder.
    windows_paths: tuple[str, ...] = ()  # Inside one of WINDOWS_FOLDERS.

    def find(self) -> str | None:
        """By the setting, on PATH, or where the platform's installers put it."""
        if not (chosen := os.environ.get(self.setting)):
            return next(filter(None, map(shutil.which, [*self.commands, *self._usual_places()])), None)
        if found := shutil.which(Path(chosen).expanduser()):
            return found
        raise NotInstalledError(
            f"{self.setting} is {chosen}, which is not a program.",
            f"Set it to the path of {self.name}, or unset it.",
        )

    def require(self) -> str:
        if (path := self.find()) is None:
            raise self.fault(f"No {self.name} was found.")
        return path

    def fault(self, cause: str) -> NotInstalledError:
        return NotInstalledError(cause, f"{self.remedy}, or set {self.setting} to its path.")

    @contextmanager
    def running(
        self, command: Sequence[str], when_ready: Callable[[], T | None], settings: Mapping[str, str]
    ) -> Iterator[T]:
        """Gives the first thing that `when_ready` finds."""
        guard = ["/bin/sh", "-c", GUARD, "sh"] if os.name == "posix" else []
        with (
            tempfile.TemporaryFile("w+", errors="replace") as log,
            subprocess.Popen(
                [*guard, *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**os.environ, **settings},
                start_new_session=True,
            ) as process,
        ):
            try:
                deadline = time.monotonic() + START_SECONDS
                while (found := when_ready()) is None:
                    if process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        said = " ".join(log.read().split())[-300:]
                        raise self.fault(f"{self.name} does not start: {said or 'it gives no reason.'}")
                    time.sleep(0.05)
                yield found
            finally:
                if not guard:
                    process.terminate()

    def _usual_places(self) -> list[str]:
        if sys.platform == "darwin":
            folders, paths = [Path("/Applications"), Path.home() / "Applications"], self.mac_apps
        else:
            folders = [Path(os.environ[name]) for name in WINDOWS_FOLDERS if name in os.environ]
            paths = self.windows_paths
        return [str(folder / path) for path in paths for folder in folders]
