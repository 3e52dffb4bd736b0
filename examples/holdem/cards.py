"""Cards are strings such as `Kc`. Hands are ranked by phevaluator."""

import random
from collections.abc import Iterable

from qship.errors import missing_extra

try:
    from phevaluator import evaluate_cards
except ImportError:
    raise missing_extra("phevaluator", "holdem") from None

Cards = tuple[str, ...]

RANKS = "23456789TJQKA"
SUITS = "cdhs"
DECK = tuple(rank + suit for rank in RANKS for suit in SUITS)
CARD_IDS = {card: index for index, card in enumerate(DECK)}  # The numbering that phevaluator uses.


def strength_of_ids(ids: Iterable[int]) -> int:
    """Rank the best five of five to seven cards. Higher wins."""
    return -evaluate_cards(*ids)


def strength(cards: Cards) -> int:
    return strength_of_ids([CARD_IDS[card] for card in cards])


def equity(hole: Cards, board: Cards, opponents: int, rng: random.Random, deals: int) -> float:
    """Estimate the share of the pot that `hole` takes against random hands, averaged over random deals."""
    mine, known = [CARD_IDS[card] for card in hole], [CARD_IDS[card] for card in board]
    unseen = [index for index in range(len(DECK)) if index not in mine and index not in known]
    dealt_to_others = 2 * opponents
    total = 0.0
    for _ in range(deals):
        drawn = rng.sample(unseen, dealt_to_others + 5 - len(known))
        full_board = known + drawn[dealt_to_others:]
        ours, sharers = strength_of_ids(mine + full_board), 1
        for start in range(0, dealt_to_others, 2):
            theirs = strength_of_ids(drawn[start : start + 2] + full_board)
            if theirs > ours:
                break
            sharers += theirs == ours
        else:
            total += 1 / sharers
    return total / deals
