"""What an export to C or WebAssembly is asked to do."""

from dataclasses import dataclass

from qship.settings.exporting import GraphSettings, TfliteSettings


@dataclass(frozen=True, kw_only=True)
class CSettings(TfliteSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class WasmSettings(GraphSettings):
    pass
