"""Dividing the pot at the end of a hand."""

from collections import Counter
from collections.abc import Mapping


def divide_pot(paid: Mapping[str, int], strengths: Mapping[str, int]) -> Counter[str]:
    """Count each winner's chips, from what everyone paid and the hand strengths of those who remain.

    `strengths` starts left of the button, because odd chips go to the first winner from there.
    """
    pots: Counter[tuple[str, ...]] = Counter()
    floor = 0
    for ceiling in sorted({paid[name] for name in strengths}):
        contenders = [name for name in strengths if paid[name] >= ceiling]
        best = max(strengths[name] for name in contenders)
        winners = tuple(name for name in contenders if strengths[name] == best)
        pots[winners] += sum(min(chips, ceiling) - floor for chips in paid.values() if chips > floor)
        floor = ceiling
    payouts: Counter[str] = Counter()
    for winners, chips in pots.items():
        share, odd_chips = divmod(chips, len(winners))
        payouts.update(dict.fromkeys(winners, share))
        payouts[winners[0]] += odd_chips
    return payouts
