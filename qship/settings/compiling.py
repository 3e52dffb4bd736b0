"""What an export to C or WebAssembly is asked to do."""

from dataclasses import dataclass

from qship.errors import BadInputError, CheckFailedError
from qship.runtimes.processors import PROCESSORS, processor_named
from qship.settings.declaring import Settings, setting
from qship.settings.exporting import GraphSettings, TfliteSettings
from qship.terminal.command import byte_size, positive_int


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
    cpu: str = setting(
        "generic", f"what --standalone is tuned for: {', '.join(PROCESSORS)}, or a relative", metavar="NAME"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if processor_named(self.cpu) and not self.standalone:
            raise BadInputError("--cpu chooses the kernels of standalone C.", "Add --standalone.")
        if self.standalone and self.converter != "builtin":
            raise BadInputError(
                "--standalone compiles qship's own graph.",
                f"Write a .tflite file with --converter {self.converter} first, and give that as MODEL.",
            )


@dataclass(frozen=True, kw_only=True)
class WasmSettings(RamSettings, GraphSettings):
    sample_rate: int | None = setting(
        None,
        "of the sound that it takes (default: that of --inputs)",
        metavar="HZ",
        parse=positive_int,
        group="inputs and outputs",
    )
