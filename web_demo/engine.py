"""What runs the site's model: code that was compiled for it, or LiteRT.js."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from qship import BadInputError, NotInstalledError
from qship.runtimes.toolchain import zig
from qship.terminal.console import note
from web_demo.runtime import Runtime, runtime_files

if TYPE_CHECKING:
    from web_demo.opponent import Opponent

Choice = Literal["auto", "compiled", "litert"]


@dataclass(frozen=True)
class Engines:
    compiled: bytes | None  # A wasm module that takes its weights from the model.
    litert: Runtime | None  # Beside a compiled one, it is for visitors' own files.

    @property
    def name(self) -> str:
        return "a compiled engine" if self.compiled else "LiteRT.js"


class EnginePlan:
    """Create it before the export: it fails at once if no model could run on the chosen engine."""

    def __init__(self, choice: Choice, *, cdn: bool) -> None:
        self._choice = choice
        self._compiles = choice != "litert"
        if self._compiles:
            try:
                zig()
            except NotInstalledError as error:
                self._fall_back(error)
        self._litert: Runtime | NotInstalledError
        try:
            self._litert = runtime_files(cdn=cdn)
        except NotInstalledError as error:
            if not self._compiles:
                raise
            self._litert = error

    @property
    def litert(self) -> Runtime | None:
        return self._litert if isinstance(self._litert, Runtime) else None

    def engines_for(self, opponent: "Opponent") -> tuple["Opponent", Engines]:
        """The opponent comes back with a self-check that suits its engine."""
        opponent, compiled = self._compile(opponent) if self._compiles else (opponent, None)
        if isinstance(self._litert, NotInstalledError):
            if compiled is None:
                raise self._litert
            note(
                "The site plays its own model, but lacks LiteRT.js, so visitors cannot play files of theirs. "
                f"{self._litert.cause} {self._litert.remedy}"
            )
        return opponent, Engines(compiled, self.litert)

    def _compile(self, opponent: "Opponent") -> tuple["Opponent", bytes | None]:
        from export.backends.wasm import compile_engine
        from web_demo.opponent import on_engine

        try:
            engine = compile_engine(opponent.content)
            return on_engine(opponent, engine), engine
        except (BadInputError, NotInstalledError) as error:
            self._fall_back(error)
        return opponent, None

    def _fall_back(self, error: BadInputError | NotInstalledError) -> None:
        if self._choice == "compiled":
            raise type(error)(error.cause, f"{error.remedy}\nOr use --engine litert.") from None
        self._compiles = False
        note(f"Using LiteRT.js, which adds 2.9 MB to a first visit. {error.cause} {error.remedy}")
