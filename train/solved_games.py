"""Games of the solver against itself, with every move of their positions scored, kept in the cache."""

import io
import random
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from model.board import CELLS, Positions
from qship.arrays import Array
from qship.storage.files import cache_folder, write_atomically
from qship.terminal.console import note, progress_bar
from train.config import GAMES_IN_FILE
from train.ranks import Ranks
from train.solver import BOOK_DISCS, FULL_COLUMN, Solver, from_solver_bits

FOLDER = "solved-games-v1"  # File N always holds the same games. Other games need another version.
NO_SCORE = -128  # A full column has this score.
MOST_OPENING_MOVES = 8
RANDOM_SHARE = (0.1, 0.35)
BLUNDER_SHARE = 0.1  # Only this share of the random moves may lose at once, so that games go on.
WHOLE_EVERY = 4  # An opening takes a twentieth of the time of a whole game, so most games stop with the book.
SOLVED_AGAIN = (17, 22)  # A position takes 150 ms at 12 discs, 9 ms at 18 and 1 ms at 22.


def _path(number: int) -> Path:
    return cache_folder() / FOLDER / f"{number:04}.npz"


class SolvedGames:
    @cached_property
    def solver(self) -> Solver:
        """It is created late, since a cache that holds every game needs no solver."""
        return Solver()

    def read(self, games: int, ranks: Ranks) -> tuple[Positions, Array]:
        """Return the positions of at least this many games, with repeats, and their int8 scores (N, 7)."""
        numbers = range(-(-games // GAMES_IN_FILE))
        files = {}
        if ranks.leads and (missing := sum(not _path(number).exists() for number in numbers)):
            note(f"Solving {missing * GAMES_IN_FILE:,} games, which are kept in {cache_folder() / FOLDER}.")
        with progress_bar() as bar:
            task = bar.add_task("Solving games", total=len(numbers), visible=ranks.leads)
            for wanted in (numbers[ranks.rank :: ranks.count], numbers):  # Each rank solves its share first.
                for number in wanted:
                    if number not in files:
                        files[number] = self._file(number)
                        bar.advance(task)
                ranks.gather(None)
        mover, filled, scores = map(np.concatenate, zip(*(files[number] for number in numbers), strict=True))
        return Positions(mover, filled), scores

    def _file(self, number: int) -> tuple[Array, Array, Array]:
        path = _path(number)
        with (
            suppress(OSError, EOFError, ValueError, KeyError, BadZipFile, ZlibError),  # Missing or damaged.
            path.open("rb") as file,
            np.load(file) as saved,
        ):
            return saved["mover"], saved["filled"], saved["scores"]
        mover, filled, scores = self.solve(number, GAMES_IN_FILE)
        content = io.BytesIO()
        np.savez_compressed(content, mover=mover, filled=filled, scores=scores)
        write_atomically(path, content.getvalue())
        return mover, filled, scores

    def solve(self, seed: int, games: int) -> tuple[Array, Array, Array]:
        rng = random.Random(seed)
        rows = [row for game in range(games) for row in self._game(rng, whole=game % WHOLE_EVERY == 0)]
        filled, mover, scores = map(np.array, zip(*rows, strict=True))
        scores[scores == FULL_COLUMN] = NO_SCORE
        return from_solver_bits(mover), from_solver_bits(filled), scores.astype(np.int8)

    def _game(self, rng: random.Random, whole: bool) -> Iterator[tuple[int, int, list[int]]]:
        """Games are solved one by one, since the solver's table then holds much of the next search."""
        board = self.solver.empty_board()
        opening, random_share = rng.randint(0, MOST_OPENING_MOVES), rng.uniform(*RANDOM_SHARE)
        solved_again = rng.randint(*SOLVED_AGAIN)
        for discs in range(CELLS if whole else BOOK_DISCS):
            can_win = board.canWin()
            scores = None
            # Beside a win at once, the other moves' scores teach too little to be worth a long search.
            if discs < BOOK_DISCS or discs >= (SOLVED_AGAIN[1] if can_win else solved_again):
                scores = self.solver.score_board(board)
                filled, mover = board.rawState()[:2]
                yield filled, mover, scores
            if can_win:
                return
            moves = board.legalMoves(nonLosing=True, orderMoves=True)
            if moves and discs >= opening:
                rng.random()  # Unused, but the games of this version depend on it.
            at_random = discs < opening or rng.random() < random_share
            if not moves or (at_random and rng.random() < BLUNDER_SHARE):
                moves = board.legalMoves(nonLosing=False, orderMoves=False)
            elif not at_random:  # Where nothing is solved, play what the solver would try first.
                moves = (
                    [move for move, score in enumerate(scores) if score == max(scores)]
                    if scores
                    else moves[:1]
                )
            board.play(rng.choice(moves))
