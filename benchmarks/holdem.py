"""Speed and memory of the Hold'em example: `python -m benchmarks.holdem [--bot FILE] [--hands N]`.

Times are the process's CPU time on one thread, so they hold on a busy machine. Exits 1 if a target is missed.
"""

import argparse
import gc
import random
import statistics
import sys
import time
import tracemalloc
from pathlib import Path

from examples.holdem.dealer import Dealer, Seat
from examples.holdem.events import Action
from examples.holdem.nono import SHIPPED_NETWORK, Brain, Nono, load_brain
from examples.holdem.players import Fish
from examples.holdem.simulation import Simulation
from examples.holdem.turn import Turn


class TimedNono(Nono):
    def __init__(self, brain: Brain) -> None:
        super().__init__(random.Random(0), brain)
        self.milliseconds: list[float] = []

    def act(self, turn: Turn) -> Action:
        started = time.process_time()
        action = super().act(turn)
        self.milliseconds.append(1000 * (time.process_time() - started))
        return action


def hands_per_second(kinds: list[str], hands: int) -> float:
    simulation = Simulation(kinds, seed=0)
    started = time.process_time()
    played = sum(1 for _ in simulation.play(hands))
    return played / (time.process_time() - started)


def decision_times(brain: Brain, hands: int) -> list[float]:
    """From being asked to answering: the snapshot, the features and the network."""
    rng, nono = random.Random(0), TimedNono(brain)
    dealer = Dealer([Seat("Nono", nono), *(Seat(f"fish {n}", Fish(rng)) for n in range(9))], rng)
    for _ in range(hands):
        for seat in dealer.seats.values():
            seat.chips = 2000
        dealer.play_hand()
    return nono.milliseconds


def bytes_kept(brain: Brain, hands: int) -> int:
    """What is freed by dropping a Nono that has watched this many ten-seat hands."""
    tracemalloc.start()
    nono = Nono(random.Random(0), brain)
    for hand in Simulation(["fish"] * 10, seed=0).play(hands):
        for event in hand.events:
            nono.receive(event)
    del hand, event  # Or they would keep the last hand alive.
    gc.collect()
    with_nono, _ = tracemalloc.get_traced_memory()
    del nono
    gc.collect()
    without, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return with_nono - without


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.holdem", description=__doc__)
    parser.add_argument("--bot", type=Path, default=SHIPPED_NETWORK, help="a .pth or .tflite file")
    parser.add_argument("--hands", type=int, default=2000, help="for each measurement")
    args = parser.parse_args()
    brain = load_brain(args.bot)

    rows = []
    for name, kinds in {"ten fish": ["fish"] * 10, "five fish, five random": ["fish", "random"] * 5}.items():
        speed = hands_per_second(kinds, args.hands)
        rows.append((f"Hands/s, {name}", f"{speed:,.0f}", "500 or more", speed >= 500))
    times = decision_times(brain, args.hands)
    measured = f"median {statistics.median(times):.2f} ms, slowest of {len(times):,} {max(times):.2f} ms"
    rows.append((f"A decision from {args.bot.name}", measured, "5 ms or less", max(times) <= 5))
    kept = bytes_kept(brain, args.hands)
    measured = f"{kept / args.hands:.1f} bytes ({kept:,} for {args.hands:,} hands)"
    rows.append(("Memory per remembered hand", measured, "1 KB or less", kept <= 1000 * args.hands))

    for what, measured, target, is_met in rows:
        print(f"{what:34}{measured:46}target {target}: {'met' if is_met else 'MISSED'}")
    return 0 if all(is_met for *_, is_met in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
