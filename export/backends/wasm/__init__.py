"""WebAssembly, which needs no runtime."""

from pathlib import Path

from export.backends.wasm.module import compile_engine

__all__ = ["LOADER", "LOADER_TYPES", "NOTICE", "compile_engine"]

LOADER = Path(__file__).with_name("loader.js")
LOADER_TYPES = LOADER.with_name("loader.d.ts")
NOTICE = "// Written by qship. Changes are lost at the next export.\n"
