"""Write the table of opening results that the demo's analysis reads. Needs the solver extra.

python -m benchmarks.web_demo_openings > web_demo/page/opening-results.js
"""

import textwrap

import numpy as np

from model.board import COLUMNS, Positions
from train.solver import Solver

DISCS = 5  # No game ends and no column fills so soon.
SCRIPT = """// Written by `python -m benchmarks.web_demo_openings`: 0 loses, 1 draws and 2 wins.

export const OPENING_DISCS = {};
export const OPENING_RESULTS = `
{}`;"""


def openings() -> list[list[int]]:
    """Breadth first, from left to right, without repeats and mirror images."""
    found: dict[bytes, list[int]] = {}
    queue: list[list[int]] = [[]]
    for moves in queue:
        board = Positions.from_moves([moves]).boards()[0].astype(np.int8)
        key = min(board.tobytes(), board[:, ::-1].tobytes())
        if key not in found:
            found[key] = moves
            queue += [[*moves, column] for column in range(COLUMNS) if len(moves) < DISCS]
    return list(found.values())


def main() -> int:
    results = np.sign(np.nanmax(Solver().scores(Positions.from_moves(openings())), axis=1))
    print(SCRIPT.format(DISCS, textwrap.fill("".join(str(int(result) + 1) for result in results), 108)))
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
