"""`train match` and `train leaderboard`."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from model.board import Positions
from qship import BadInputError, QshipError
from qship.arrays import Array
from qship.settings.declaring import taken_from
from qship.settings.reading import ModelOptions
from qship.storage.files import MODEL_SUFFIXES
from qship.terminal.console import print_table, progress_bar, warn
from train.elo import Matches, elo_difference, rate
from train.file_players import Entrant, files_in, is_built_in, open_player, require_flags_taken
from train.games import ALL_GAMES, Match, play_match
from train.reports import Reporter, printable

MATCH_HEADER = ("won", "drawn", "lost", "score", "95% interval")


def match_fields(match: Match) -> dict[str, Any]:
    counts = {"games": match.games, "wins": match.wins, "draws": match.draws, "losses": match.losses}
    low, high = match.interval
    return counts | {
        "score": match.score,
        "score_low": low,
        "score_high": high,
        "mean_length": match.mean_length,
    }


def match_cells(match: Match) -> tuple[str, ...]:
    low, high = match.interval
    return (
        str(match.wins),
        str(match.draws),
        str(match.losses),
        f"{match.score:.3f}",
        f"{low:.3f} to {high:.3f}",
    )


def match_command(args: argparse.Namespace) -> None:
    reporter = Reporter(args, [args.a, args.b])
    a, b = (open_player(name, taken_from(args, ModelOptions)) for name in (args.a, args.b))
    require_flags_taken(taken_from(args, ModelOptions), [a, b])
    with progress_bar() as bar:
        bar.add_task("Playing", total=None)
        match = play_match(a.player, b.player, args.seed)
    elo, low, high = (elo_difference(score, match.games) for score in (match.score, *match.interval))
    row = {"a": a.name, "b": b.name, "a_bytes": a.size, "b_bytes": b.size, **match_fields(match)}
    row |= {"elo": elo, "elo_low": low, "elo_high": high, "seed": args.seed}

    def show() -> None:
        rows = [
            (printable(e.name), _size(e.size), *match_cells(m))
            for e, m in ((a, match), (b, match.reversed()))
        ]
        print_table(("player", "bytes", *MATCH_HEADER), rows)
        print(
            f"\n{printable(a.name)} is {elo:+.0f} Elo ({low:+.0f} to {high:+.0f}) over {match.games} games."
        )

    reporter.report("match", row, show, [row])


def leaderboard_command(args: argparse.Namespace) -> None:
    if not 2 <= args.games <= ALL_GAMES or args.games % 2:
        raise BadInputError(f"--games cannot be {args.games}.", f"Give an even number from 2 to {ALL_GAMES}.")
    reporter = Reporter(args, args.players)
    left_out: dict[str, str] = {}
    entrants = list(_admit(args.players, taken_from(args, ModelOptions), args.max_size, left_out))
    if not left_out:
        require_flags_taken(taken_from(args, ModelOptions), entrants)
    entrants, matches = _round_robin(entrants, args.seed, args.games, left_out)
    if len(entrants) < 2:
        raise BadInputError(
            f"A leaderboard needs two players, and {len(entrants)} can be rated.",
            "Add more files, or built-in players such as greedy and pretrained.",
        )
    rows = _standings(entrants, matches, args.seed)
    content = {
        "seed": args.seed,
        "players": rows,
        "matches": [
            {"a": entrants[a].name, "b": entrants[b].name, **match_fields(match)}
            for (a, b), match in matches.items()
        ],
        "left_out": [{"player": name, "reason": reason} for name, reason in left_out.items()],
    }
    reporter.report("leaderboard", content, lambda: _show_standings(rows, left_out), rows)


def _admit(
    words: Sequence[str], options: ModelOptions, max_size: int | None, left_out: dict[str, str]
) -> Iterator[Entrant]:
    names: dict[object, str] = {}  # A file that is named twice plays once.
    for word in words:
        if is_built_in(word):
            names.setdefault(word, word)
            continue
        paths = files_in(Path(word)) if Path(word).is_dir() else [Path(word)]
        if not paths:
            _leave_out(word, f"It holds no file that ends in {', '.join(MODEL_SUFFIXES)}.", left_out)
        for path in paths:
            names.setdefault(path.resolve(), word if path == Path(word) else str(path))
    for name in names.values():
        try:
            entrant = open_player(name, options)
        except QshipError as error:
            _leave_out(name, str(error).replace("\n", " "), left_out)
            continue
        if max_size and (entrant.size or 0) > max_size:
            _leave_out(name, f"Its {entrant.size:,} bytes are over the limit of {max_size:,}.", left_out)
        else:
            yield entrant


def _leave_out(name: str, reason: str, left_out: dict[str, str]) -> None:
    left_out[name] = reason
    warn(f"{printable(name)} is not rated. {printable(reason)}")


@dataclass(frozen=True)
class _Watched:
    """Leaves a player out when it breaks down, which the match itself cannot pin on either side."""

    entrant: Entrant
    left_out: dict[str, str]

    def scores(self, positions: Positions) -> Array:
        try:
            return self.entrant.player.scores(positions)
        except QshipError as error:
            _leave_out(self.entrant.name, error.cause, self.left_out)
            raise


def _round_robin(
    entrants: list[Entrant], seed: int, games: int, left_out: dict[str, str]
) -> tuple[list[Entrant], Matches]:
    """A player that breaks down loses its place and its matches, and the others play on."""
    played: dict[tuple[str, str], Match] = {}
    with progress_bar() as bar:
        for a, b in bar.track(list(combinations(entrants, 2)), description="Playing"):
            if a.name not in left_out and b.name not in left_out:
                with suppress(QshipError):
                    played[a.name, b.name] = play_match(
                        _Watched(a, left_out), _Watched(b, left_out), seed, games
                    )
    rated = [entrant for entrant in entrants if entrant.name not in left_out]
    pairs = combinations(range(len(rated)), 2)
    return rated, {(a, b): played[rated[a].name, rated[b].name] for a, b in pairs}


def _standings(entrants: list[Entrant], matches: Matches, seed: int) -> list[dict[str, Any]]:
    ratings, low, high = rate(len(entrants), matches, seed)
    rows = []
    for rank, index in enumerate(np.argsort(-ratings, kind="stable").tolist(), start=1):
        own = [
            match if a == index else match.reversed() for (a, b), match in matches.items() if index in (a, b)
        ]
        rows.append(
            {
                "rank": rank,
                "player": entrants[index].name,
                "elo": round(ratings[index]),
                "elo_low": round(low[index]),
                "elo_high": round(high[index]),
                "score": float(np.mean([match.score for match in own])),
                "games": sum(match.games for match in own),
                "bytes": entrants[index].size,
            }
        )
    return rows


def _show_standings(rows: list[dict[str, Any]], left_out: dict[str, str]) -> None:
    cells = [
        (
            str(row["rank"]),
            printable(row["player"]),
            str(row["elo"]),
            f"{row['elo_low']} to {row['elo_high']}",
            f"{row['score']:.3f}",
            f"{row['games']:,}",
            _size(row["bytes"]),
        )
        for row in rows
    ]
    print_table(("rank", "player", "Elo", "95% interval", "score", "games", "bytes"), cells, left=(1,))
    if left_out:
        print(f"\nNot rated: {', '.join(map(printable, left_out))}")


def _size(size: int | None) -> str:
    return "-" if size is None else f"{size:,}"
