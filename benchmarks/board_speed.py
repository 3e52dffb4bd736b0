"""Moves a second of `BatchBoard.step`, with random columns: python -m benchmarks.board_speed"""

import statistics
import time

import numpy as np

from model.board import COLUMNS, BatchBoard

STEPS, REPEATS = 1000, 5


def moves_per_second(games: int) -> float:
    columns = np.random.default_rng(0).integers(COLUMNS, size=(STEPS, games))
    board = BatchBoard(games)
    start = time.process_time()
    for moves in columns:
        board.step(moves)
    return columns.size / (time.process_time() - start)


if __name__ == "__main__":
    for games in (64, 512, 4096):
        speed = statistics.median(moves_per_second(games) for _ in range(REPEATS))
        print(f"batch {games:5,}: {speed / 1e6:5.1f}M moves a second of CPU time")
