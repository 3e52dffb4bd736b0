"""How well the mirror score ranks players: python -m benchmarks.mirror_ranking PLAYER PLAYER PLAYER..."""

import argparse
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from model.scored_positions import read_scored_positions
from qship.settings.reading import ModelOptions
from qship.terminal.command import positive_int
from qship.terminal.console import print_table
from train.elo import rate
from train.file_players import open_player
from train.games import ALL_GAMES, mirror_score, play_match


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float:
    """Spearman's, with tied values sharing a rank."""
    ranks = [np.sign(np.subtract.outer(values, values)).sum(axis=1) for values in (first, second)]
    return float(np.corrcoef(ranks)[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="PLAYER")
    parser.add_argument("--games", type=positive_int, default=ALL_GAMES, help="in each match")
    args = parser.parse_args()
    names = args.names
    players = [open_player(name, ModelOptions()).player for name in names]
    pairs = combinations(range(len(players)), 2)
    matches = {(a, b): play_match(players[a], players[b], games=args.games) for a, b in pairs}
    elo, _, _ = rate(len(players), matches)
    test_set = read_scored_positions()
    sound = np.array([test_set.rates(player)["all"].sound for player in players])
    mirror = np.array([mirror_score(player).score for player in players])

    order = np.argsort(elo)
    rows = [(names[i], f"{elo[i]:.0f}", f"{sound[i]:.1%}", f"{mirror[i]:.3f}") for i in order]
    print_table(("player", "Elo", "sound moves", "mirror score"), rows)
    half = len(order) // 2
    for label, group in (("all", order), ("weaker half", order[:half]), ("stronger half", order[half:])):
        print(
            f"{label}: mirror with Elo {rank_correlation(mirror[group], elo[group]):.2f}, "
            f"mirror with sound moves {rank_correlation(mirror[group], sound[group]):.2f}, "
            f"sound moves with Elo {rank_correlation(sound[group], elo[group]):.2f}"
        )


if __name__ == "__main__":
    main()
