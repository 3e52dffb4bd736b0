"""Every turn and payout of random hands, against an independent engine."""

from collections import Counter

import pytest
from pokerkit import Automation, Mode, NoLimitTexasHoldem

from examples.holdem import events as ev
from examples.holdem.rules import HandState
from tests.holdem.tables import random_hands

AUTOMATIC = (
    Automation.ANTE_POSTING,
    Automation.BET_COLLECTION,
    Automation.BLIND_OR_STRADDLE_POSTING,
    Automation.RUNOUT_COUNT_SELECTION,
    Automation.HOLE_CARDS_SHOWING_OR_MUCKING,
    Automation.HAND_KILLING,
    Automation.CHIPS_PUSHING,
    Automation.CHIPS_PULLING,
)


def house_rule(turn, theirs, increases, big_blind):
    """The documented rule that explains why just one engine allows a raise, or None."""
    if turn.min_raise is None and theirs.can_complete_bet_or_raise_to():
        if increases and max(increases) < big_blind and turn.to_call < big_blind:
            return "an all-in below the big blind does not reopen the betting"
    elif turn.min_raise and not theirs.can_complete_bet_or_raise_to():
        full_raise = max(increases)
        if increases[-1] < full_raise <= turn.to_call:
            return "short all-ins that add up to a full raise reopen it"
    return None


def compare(hand, seats, met):
    sits = [event for event in hand.events if isinstance(event, ev.Sit) and not event.away]
    button = next(event.seat for event in hand.events if isinstance(event, ev.Button))
    sits.sort(key=lambda sit: (sit.seat <= button, sit.seat))
    names, stacks = [sit.player for sit in sits], [sit.chips for sit in sits]
    blinds = hand.blinds
    theirs = NoLimitTexasHoldem.create_state(
        AUTOMATIC, True, 0, blinds, blinds[1], stacks, len(names), mode=Mode.CASH_GAME
    )
    ours, increases = HandState(), []
    for event in hand.events:
        if isinstance(event, ev.HoleCards):
            theirs.deal_hole("".join(event.cards), names.index(event.player))
        elif isinstance(event, ev.Board):
            theirs.burn_card("??")
            theirs.deal_board("".join(event.cards))
            increases = []
        elif isinstance(event, ev.Action):
            turn = ours.turn
            assert (turn.player, turn.to_call, turn.pot) == (
                names[theirs.actor_index],
                theirs.checking_or_calling_amount,
                theirs.total_pot_amount,
            )
            if rule := house_rule(turn, theirs, increases, blinds[1]):
                met[rule] += 1
                if isinstance(event, ev.Raise):
                    return  # PokerKit cannot follow this hand further.
            else:
                assert turn.min_raise == theirs.min_completion_betting_or_raising_to_amount
                assert (
                    turn.min_raise and turn.max_raise
                ) == theirs.max_completion_betting_or_raising_to_amount
            met["turns"] += 1
            if isinstance(event, ev.Fold):
                theirs.fold()
            elif isinstance(event, ev.Check | ev.Call):
                theirs.check_or_call()
            else:
                increases.append(event.total - max(theirs.bets))
                theirs.complete_bet_or_raise_to(event.total)
        ours.apply(event)
        if not ours.turn and theirs.actor_index is not None:
            assert theirs.checking_or_calling_amount == 0
            assert not theirs.can_complete_bet_or_raise_to()
            met["a player who can only check is not asked"] += 1
            theirs.check_or_call()
    assert not theirs.status
    assert {seat.name: seat.chips for seat in seats if not seat.away} == dict(
        zip(names, theirs.stacks, strict=True)
    )
    met["payouts"] += 1
    met["several winners"] += len(ours.won) > 1
    met["heads-up"] += len(names) == 2


@pytest.mark.filterwarnings("ignore:There is no reason for this player to fold")
def test_legal_actions_and_payouts_agree():
    met = Counter()
    for hand, seats in random_hands(600, seed=1):
        try:
            compare(hand, seats, met)
        except (AssertionError, ValueError) as error:
            error.add_note(str(hand))
            raise
    print(dict(met))
    assert met["payouts"] > 594
    assert min(met["several winners"], met["heads-up"]) > 60
