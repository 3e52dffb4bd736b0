"""Make a new test set by the recipe of positions.csv, for `train eval --positions`. Needs the solver extra.

python -m benchmarks.fresh_positions 1000 > fresh.csv
"""

import argparse
from collections.abc import Iterator
from itertools import islice

import numpy as np

from model.board import CELLS, COLUMNS, Positions
from qship.terminal.command import natural_int, positive_int
from train.solver import Solver


def decisive_positions(rng: np.random.Generator) -> Iterator[str]:
    """CSV rows of positions where the choice changes the result, from solver games with random moves."""
    solver, seen = Solver(), set()
    while True:
        moves = rng.integers(COLUMNS, size=rng.integers(2, 7)).tolist()
        random_share = rng.uniform(0.1, 0.35)
        while len(moves) < CELLS:
            position = Positions.from_moves([moves])
            scores = solver.scores(position)[0]
            legal = np.flatnonzero(~np.isnan(scores))
            key = (position.mover[0], position.filled[0])
            if len(set(np.sign(scores[legal]))) > 1 and key not in seen:
                seen.add(key)
                cells = ["" if np.isnan(score) else str(int(score)) for score in scores]
                yield ",".join(["".join(str(move + 1) for move in moves), *cells])
            best = np.flatnonzero(scores == np.nanmax(scores))
            moves.append(int(rng.choice(legal if rng.random() < random_share else best)))
            if position.winning_moves()[0, moves[-1]]:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=positive_int)
    parser.add_argument("--seed", type=natural_int, default=2024)
    args = parser.parse_args()
    print("moves," + ",".join(f"c{column + 1}" for column in range(COLUMNS)))
    for row in islice(decisive_positions(np.random.default_rng(args.seed)), args.count):
        print(row, flush=True)


if __name__ == "__main__":
    main()
