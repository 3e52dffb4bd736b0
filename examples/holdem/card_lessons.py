"""Random deals with their showdown results, from which the network learns to read cards."""

import math

import numpy as np

from examples.holdem.cards import DECK, SUITS, strength_of_ids
from examples.holdem.features import CARDS_SHAPE, Floats

OPPONENTS = 8
# Row n: having beaten n of the 8 hands, the chance of beating all of a random 1, 2, 4 and 8 of them.
CHANCES = np.array(
    [[math.comb(n, k) / math.comb(OPPONENTS, k) for k in (1, 2, 4, 8)] for n in range(OPPONENTS + 1)],
    np.float32,
)


def deal_lessons(count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the card grids of `count` deals at all four streets, and each grid's chances of winning."""
    decks = rng.permuted(np.tile(np.arange(len(DECK)), (count, 1)), axis=1)
    boards, holes = decks[:, :5], decks[:, 5 : 7 + 2 * OPPONENTS].reshape(count, -1, 2)
    hands = np.concatenate([holes, boards[:, None].repeat(1 + OPPONENTS, axis=1)], axis=2)
    strengths = np.array([strength_of_ids(hand) for hand in hands.reshape(-1, 7).tolist()]).reshape(count, -1)
    untied = strengths + rng.random(strengths.shape)
    beaten = (untied[:, :1] > untied[:, 1:]).sum(axis=1)

    grids = np.zeros((4, count, *CARDS_SHAPE), np.float32)
    rows = np.arange(count)[:, None]
    for street, board_size in enumerate((0, 3, 4, 5)):
        for plane, ids in enumerate((holes[:, 0], boards[:, :board_size])):
            grids[street, rows, plane, ids % len(SUITS), ids // len(SUITS)] = 1
    return grids.reshape(-1, *CARDS_SHAPE), np.tile(CHANCES[beaten], (4, 1))
