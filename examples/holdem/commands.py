"""What `simulate`, `replay` and `train` do. Each imports its parts when run, so `--help` is quick."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from examples.holdem.files import replacing
from qship import BadInputError
from qship.storage.outputs import Replaceable, check_output, saved_inputs, starting_with
from qship.storage.text import read_text
from qship.terminal.console import progress_bar


def simulate(args: argparse.Namespace) -> None:
    from examples.holdem.history import VERSION_LINE
    from examples.holdem.simulation import Simulation

    kinds = [args.bot, *args.opponents]
    if args.log:
        earlier = starting_with("a log of this program", rb"History Format: \d")
        check_output(args.log, earlier, kinds, "Give --log another name.")
    simulation = Simulation(kinds, args.seed, args.time_limit)
    with replacing(args.log) if args.log else nullcontext() as log, progress_bar() as progress:
        if log:
            log.write(f"{VERSION_LINE}\n".encode())
        for hand in progress.track(simulation.play(args.hands), args.hands, description="Playing"):
            if log:
                log.write(f"\n{hand}\n".encode())

    print(f"Big blinds won per 100 hands, over {args.hands:,} hands with seed {args.seed}")
    print(f"{'player':10}{'bb/100':>10}  95% interval")
    for name, score in simulation.scores.items():
        low, high = score.interval
        print(f"{name:10}{score.per_100:+10.1f}  {low:+.1f} to {high:+.1f}")
    for seat in simulation.seats:
        if seat.faults:
            first = seat.first_fault
            print(f"warning: {seat.name} failed in {seat.faults} hands, first with {first}", file=sys.stderr)


def replay(args: argparse.Namespace) -> None:
    from examples.holdem.replay import replay

    for line in replay(read_text(args.file), str(args.file), args.hand):
        print(line)


def train(args: argparse.Namespace) -> None:
    network_path, inputs_path = args.output / "nono.pth", args.output / "inputs.npz"
    for path in (network_path, args.output / "interrupted.pth"):
        check_output(path, Replaceable("a checkpoint of Nono", _is_nono))
    check_output(inputs_path, saved_inputs(["cards", "context"]))
    with replacing(network_path) as network_file, replacing(inputs_path) as inputs_file:
        from examples.holdem import checkpoint
        from examples.holdem.training import Trainer

        trainer = Trainer(args.seed)
        try:
            trainer.run(_rounds(args.rounds, args.minutes))
        except KeyboardInterrupt:
            if trainer.hands:  # Under another name: an earlier, finished network may be better.
                with replacing(args.output / "interrupted.pth") as file:
                    checkpoint.save(trainer.network, file)
                print(f"Saved the unfinished network as {args.output / 'interrupted.pth'}", file=sys.stderr)
            raise
        checkpoint.save(trainer.network, network_file)
        trainer.save_inputs(inputs_file)
    print(f"Trained on {trainer.hands:,} hands. Wrote {network_path} and {inputs_path}")


def _is_nono(path: Path) -> bool:
    from examples.holdem import checkpoint

    try:
        checkpoint.load(path.read_bytes(), path)
    except BadInputError:
        return False
    return True


def _rounds(count: int | None, minutes: float) -> Iterator[float]:
    """Yield the share of the run that is done before each round, by count or else by the clock."""
    started, finished, done = time.monotonic(), 0, 0.0
    with progress_bar() as progress:
        task = progress.add_task("Training", total=1)
        while done < 1:
            yield done
            finished += 1
            done = finished / count if count else (time.monotonic() - started) / (60 * minutes)
            progress.update(task, completed=done)
