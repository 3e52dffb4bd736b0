"""A run from start to end: steps, evaluations, saves, and stopping cleanly."""

import math
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from model.players import NotFiniteError
from qship import BadInputError, CheckFailedError
from qship.storage.files import write_atomically
from qship.terminal.command import command_line, handling_interrupts
from qship.terminal.console import note, progress_bar
from train.config import Config
from train.flags import flag, to_toml
from train.learner import Learner
from train.monitor import Monitor
from train.ranks import Ranks
from train.run_folder import BEST, CONFIG, CURVE, METRICS, claimed, load_state, save_state

# These shape the saved state, or are spent, so a resumed run cannot change them.
FIXED = ("seed", "arch", "arch_args", "games", "replay_size")


class Run:
    def __init__(self, config: Config, folder: Path, ranks: Ranks) -> None:
        torch.set_num_threads(config.threads)
        self.config, self.folder, self.ranks = config, folder, ranks
        self.learner = Learner(config, ranks)
        self.monitor = Monitor(self.learner, folder)
        self.seconds = self.cpu_seconds = 0.0
        self.losses: list[float] = []  # Since the last evaluation.

    @property
    def progress(self) -> float:
        return self.config.progress(self.learner.step, self.seconds)

    @property
    def is_complete(self) -> bool:
        return self.progress == 1 and not self.losses

    def train(self) -> None:
        """Raises KeyboardInterrupt, with the state saved, if a signal stopped it."""
        try:
            with _stop_requests() as stop, progress_bar() as bar:
                task = bar.add_task("Training", total=1, visible=self.ranks.leads)
                for summary in self._steps(stop):
                    bar.update(task, completed=self.progress, description=summary)
        except NotFiniteError as error:
            raise CheckFailedError(
                f"The loss turned NaN or infinite near step {self.learner.step}, so the run has stopped.",
                "Its files are from before that. "
                f"Add --resume with a --learning-rate below {self.config.learning_rate:g}.",
            ) from error

    def _steps(self, stop: threading.Event) -> Iterator[str | None]:
        """After each step, yields a summary if it was evaluated."""
        start, cpu_start = time.monotonic() - self.seconds, time.process_time() - self.cpu_seconds
        saved_at = self.seconds
        # A run that is resumed with a bound behind it still takes a step, so that it ends evaluated.
        while not self.is_complete:
            self._take_step()
            # All ranks go by the leader's clock, so they save and stop together.
            clocks, stops = zip(*self.ranks.gather((time.monotonic() - start, stop.is_set())), strict=True)
            self.seconds, self.cpu_seconds = clocks[0], time.process_time() - cpu_start
            step = self.learner.step
            due = step == 1 or step % self.config.eval_every == 0 or self.progress == 1
            yield self._evaluate() if due else None
            if due or any(stops) or self.seconds - saved_at >= self.config.save_seconds:
                self.save()
                saved_at = self.seconds
            if any(stops) and not self.is_complete:
                raise KeyboardInterrupt

    def _take_step(self) -> None:
        self.losses.append(self.ranks.mean(self.learner.take_step(self.progress)))
        weights = self.learner.policy.parameters()
        if not math.isfinite(self.losses[-1]) or not all(weight.isfinite().all() for weight in weights):
            raise NotFiniteError("The network has diverged.")

    def _evaluate(self) -> str:
        games = sum(self.ranks.gather(self.learner.games))
        losses, self.losses = self.losses, []
        if not self.ranks.leads:
            return ""
        measured = {"seconds": self.seconds, "cpu_seconds": self.cpu_seconds, "games": games}
        row = self.monitor.evaluate(self.progress, measured | {"loss": sum(losses) / len(losses)})
        summary = (
            f"step {row['step']}, loss {row['loss']:.4f}, against greedy {row['against_greedy']:.2f}, "
            f"sound moves {row['sound_moves']:.1%}"
        )
        if not sys.stderr.isatty():  # A log gets lines in place of the bar.
            note(f"{self.progress:4.0%} {summary}")
        return summary

    def save(self) -> None:
        learners = self.ranks.gather(self.learner.state_dict())
        if self.ranks.leads:
            totals = [self.seconds, self.cpu_seconds, self.losses]
            state = {"config": asdict(self.config), "totals": totals, "monitor": self.monitor.state_dict()}
            save_state(self.folder, state | {"learners": learners})
            self.monitor.publish()

    def restore(self, state: dict[str, Any]) -> None:
        for name in FIXED:
            if (before := state["config"][name]) != getattr(self.config, name):
                raise BadInputError(
                    f"The run in {self.folder} has {name} = {before!r}, which cannot change.",
                    f"Resume with the same {flag(name)}, or start a new run in another folder.",
                )
        if (count := len(state["learners"])) != self.ranks.count:
            raise BadInputError(
                f"The run in {self.folder} was made by {count} process(es), not {self.ranks.count}.",
                f"Resume it with: {_resume_command(self.folder, count)}",
            )
        self.learner.load_state_dict(state["learners"][self.ranks.rank])
        self.monitor.load_state_dict(state["monitor"])
        self.seconds, self.cpu_seconds, self.losses = state["totals"]


def train(config: Config, folder: Path, resume: bool, ranks: Ranks) -> None:
    run = Run(config, folder, ranks)  # First, so that a bad setting leaves no folder behind.
    with ExitStack() as stack:
        stack.callback(run.monitor.close)
        state = ranks.from_leader(lambda: _open_folder(stack, folder, resume))
        if state:
            run.restore(state)
        if ranks.leads:
            write_atomically(folder / CONFIG, to_toml(config, folder / CONFIG))
            run.monitor.publish()
            note(_opening_line(run))
        try:
            run.train()
        except KeyboardInterrupt:
            if ranks.leads:
                note(f"To continue from the last save: {_resume_command(folder, ranks.count)}")
            raise
    if ranks.leads:
        _print_summary(run)


def _resume_command(folder: Path, processes: int) -> str:
    words = ["-o", str(folder), "--resume"]
    if processes == 1:
        return command_line("train", *words)
    return f"torchrun --nproc-per-node {processes} -m train {shlex.join(words)}"


def _open_folder(stack: ExitStack, folder: Path, resume: bool) -> dict[str, Any] | None:
    stack.enter_context(claimed(folder, resume))
    return load_state(folder) if resume else None


def _opening_line(run: Run) -> str:
    if run.is_complete:
        return "This run is complete. To train on, resume it with more --minutes or --steps in all."
    size = sum(weight.numel() for weight in run.learner.policy.parameters())
    start = f", from step {run.learner.step}" if run.learner.step else ""
    return f"Training {run.config.arch} ({size:,} parameters) in {run.folder}{start}."


def _print_summary(run: Run) -> None:
    last = run.monitor.history[-1]
    best = next(row for row in run.monitor.history if row["step"] == run.monitor.best_step)
    library = run.learner.library
    source = f"{len(library.positions):,} solved positions" if library else f"{last['games']:,} games"
    print(f"Trained for {last['step']:,} steps: {source} in {last['seconds'] / 60:.1f} minutes.")
    print(
        f"{run.folder / BEST} is from step {best['step']:,}. It scores {best['against_greedy']:.2f} against "
        f"greedy, with {best['best_moves']:.1%} best and {best['sound_moves']:.1%} sound moves."
    )
    print(f"Learning curve: {run.folder / CURVE}\nMetrics: {run.folder / METRICS}")


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """The first Ctrl-C lets the step finish, so that the saved state is whole. A second stops at once."""
    stop = threading.Event()

    def request(number: int, frame: object) -> None:
        if stop.is_set() and number == signal.SIGINT and not torch.distributed.is_torchelastic_launched():
            raise KeyboardInterrupt
        stop.set()

    with handling_interrupts(request):
        yield stop
