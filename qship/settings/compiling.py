"""What an export to C or WebAssembly is asked to do."""

from dataclasses import dataclass

from qship.errors import BadInputError, CheckFailedError
from qship.settings.declaring import Settings, setting
from qship.settings.exporting import GraphSettings, TfliteSettings
from qship.terminal.command import byte_size


@dataclass(frozen=True, kw_only=True)
class RamSettings(Settings):
    max_ram: int | None = setting(
        None, "fail if it needs more working memory", metavar="64K", parse=byte_size
    )

    def check_ram(self, needed: int, remedy: str) -> None:
        if self.max_ram and needed > self.max_ram:
            raise CheckFailedError(
                f"It needs {needed:,} bytes of RAM, over --max-ram {self.max_ram:,}, so nothing was written.",
                remedy,
            )


@dataclass(frozen=True, kw_only=True)
class CSettings(RamSettings, TfliteSettings):
    standalone: bool = setting(False, "plain C that needs no runtime, in place of sources for Micro")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.standalone and self.converter != "builtin":
            raise BadInputError(
                "--standalone compiles qship's own graph.",
                f"Write a .tflite file with --converter {self.converter} first, and give that as MODEL.",
            )


@dataclass(frozen=True, kw_only=True)
class WasmSettings(RamSettings, GraphSettings):
    pass
