"""The settings of a run. One dataclass gives the flags, the TOML keys and the run's record."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from qship import BadInputError

DEFAULT_MINUTES = 5.0
SHARE = (0, 1)
GAMES_IN_FILE = 4000


def _setting(
    default: Any, about: str, within: tuple[float, float] | None = None, choices: tuple[str, ...] = ()
) -> Any:
    metadata = {"about": about, "within": within, "choices": choices}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Config:
    """A step plays `games` x `moves` moves (none with `solved_games`), then learns from `updates` batches."""

    minutes: float = _setting(0.0, "stop after this long; 5 if there is no --steps either", (0, 1e7))
    steps: int = _setting(0, "stop after this many steps; such a run repeats exactly", (0, 1e12))
    seed: int = _setting(0, "the seed of all random choices", (0, 2**32 - 1))
    arch: str = _setting(
        "lines", "the network", choices=("lines", "conv", "dense", "ConvNetNoMem", "ConvNetNoGroup7")
    )
    arch_args: dict[str, int] = _setting({}, """its sizes, such as '{"channels": 32}'""")  # noqa: RUF009
    device: str = _setting("cpu", "cpu, cuda or cuda:N")
    threads: int = _setting(1, "CPU threads in each process", (1, 1024))

    solved_games: int = _setting(
        0,
        f"learn from this many of the solver's games, in lots of {GAMES_IN_FILE:,}; 0 is self-play",
        (0, 8e6),
    )
    games: int = _setting(64, "games played at once", (1, 16384))
    moves: int = _setting(24, "moves in each game in one step", (1, 64))
    opening_moves: int = _setting(6, "a game opens with up to this many random moves", (0, 42))
    epsilon_start: float = _setting(0.3, "share of exploring moves at the start", SHARE)
    epsilon_end: float = _setting(0.08, "share of exploring moves at the end", SHARE)
    greedy_start: float = _setting(0.6, "share of exploring moves that greedy makes, at the start", SHARE)
    greedy_end: float = _setting(0.3, "share of exploring moves that greedy makes, at the end", SHARE)

    discount: float = _setting(0.97, "scales a result once for each move until it comes", SHARE)
    trace: float = _setting(0.9, "lambda of the played move's return", SHARE)
    backup: str = _setting("all", "which moves of a position get a target", choices=("played", "all"))
    solver_from: int = _setting(
        0, "use solver labels under 12 discs and from this many on; 0 is pure self-play", (0, 42)
    )
    target_rule: str = _setting(
        "schedule",
        "replace the target network always, or on a better mirror score",
        None,
        ("schedule", "mirror"),
    )
    target_every: int = _setting(1, "steps between replacements, or between mirror contests", (1, 1e12))

    replay_size: int = _setting(30_000, "positions kept to learn from", (1, 5_000_000))
    batch_size: int = _setting(128, "positions in a batch, in each process", (1, 16384))
    updates: int = _setting(32, "batches in one step", (1, 1e6))
    learning_rate: float = _setting(0.008, "the first rate, which falls linearly", (0, math.inf))
    decay_share: float = _setting(1.0, "the rate falls over this last share of the run", (0.01, 1))
    ranking_weight: float = _setting(0.05, "weighs the loss on the order of moves", (0, math.inf))
    choice_weight: float = _setting(0.0, "weighs the loss on choosing a best, sound move", (0, math.inf))

    eval_every: int = _setting(25, "steps between evaluations", (1, 1e12))
    eval_games: int = _setting(300, "games in each match and mirror score of an evaluation", (2, 686))
    save_seconds: float = _setting(20.0, "time between saves of the state that --resume reads", (0, 1e9))
    keep_checkpoints: bool = _setting(False, "keep the network of every evaluation in checkpoints/")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, kind = getattr(self, setting.name), type(default_of(setting.name))
            within, choices = setting.metadata["within"], setting.metadata["choices"]
            if type(value) is not kind and (kind, type(value)) != (float, int):
                expected = KINDS[kind]
            elif within and not (within[0] <= value <= within[1] and value < math.inf):
                upper = f"to {within[1]:,.0f}" if within[1] < 1e7 else "up"
                expected = f"{KINDS[kind]} from {within[0]} {upper}"
            elif choices and value not in choices:
                expected = f"one of {', '.join(choices)}"
            else:
                continue
            raise BadInputError(f"{setting.name} cannot be {value!r}.", f"Give {expected}.")

    def progress(self, step: int, seconds: float) -> float:
        """Return the share of the run that is done, by whichever bound is nearer."""
        minutes = self.minutes or (math.inf if self.steps else DEFAULT_MINUTES)
        return min(1.0, max(step / (self.steps or math.inf), seconds / (60 * minutes)))


KINDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false", dict: "a table"}


def default_of(name: str) -> Any:
    return getattr(Config, name, {})  # A field with a factory leaves no class attribute.
