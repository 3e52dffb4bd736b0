import random
import threading

import pytest

from examples.holdem import events as ev
from examples.holdem.dealer import Dealer, Seat
from examples.holdem.history import parse
from examples.holdem.players import Fish, Observer
from examples.holdem.pots import divide_pot
from examples.holdem.round_info import RoundInfo
from qship import BadInputError
from tests.holdem.tables import random_hands


class Scripted(Observer):
    def __init__(self, act=lambda turn: turn.check_or_call()):
        super().__init__(random.Random(0))
        self.act = act


def play_against_callers(player, **options):
    """`player` is on the button, so it acts first."""
    seats = [Seat("odd", player), Seat("small", Scripted()), Seat("big", Scripted())]
    dealer = Dealer(seats, random.Random(0), **options)
    return dealer, dealer.play_hand().events


def test_random_hands_conserve_chips_hide_cards_and_read_back():
    for hand, seats in random_hands(1000, seed=2):
        before = sum(event.chips for event in hand.events if isinstance(event, ev.Sit))
        assert sum(seat.chips for seat in seats) == before
        folded = {event.player for event in hand.events if isinstance(event, ev.Fold)}
        shown = {event.player for event in hand.events if isinstance(event, ev.Show)}
        assert not shown & folded
        assert len(shown) != 1
        for seat in seats:
            assert (seat.faults, seat.chips >= 0) == (0, True)
            assert seat.player.round.events == [
                event
                for event in hand.events
                if not isinstance(event, ev.HoleCards) or event.player == seat.name
            ]
        assert parse(str(hand)) == [hand.events]


def test_side_pots_ties_and_the_odd_chip():
    paid = {"short": 10, "left": 50, "right": 50, "folded": 21}
    assert divide_pot(paid, {"short": 9, "left": 5, "right": 5}) == {"short": 40, "left": 46, "right": 45}


def test_chips_carry_over_and_the_button_passes_those_who_are_out():
    rng = random.Random(0)
    seats = [Seat(name, Fish(rng), 100_000) for name in "abcd"]
    seats[1].chips, seats[2].away = 0, True
    dealer = Dealer(seats, rng)
    first = dealer.play_hand()
    second = dealer.play_hand()
    assert [first.button, second.button, dealer.play_hand().button] == [1, 4, 1]
    assert {sit.player: sit.chips for sit in second.players} == first.chips


@pytest.mark.parametrize(
    "act",
    [
        lambda turn: 1 / 0,
        lambda turn: None,
        lambda turn: ev.Check("odd"),
        lambda turn: ev.Fold("big"),
        lambda turn: ev.Raise("odd", 30),
        lambda turn: ev.Raise("odd", 2001),
        lambda turn: ev.Raise("odd", 60.5),
        lambda turn: ev.Win("odd", 30),
    ],
)
def test_a_player_that_errs_is_folded(act):
    dealer, events = play_against_callers(Scripted(act))
    assert next(event for event in events if isinstance(event, ev.Action)) == ev.Fold("odd")
    assert (dealer.seats["odd"].faults, dealer.seats["odd"].chips) == (1, 2000)


def test_a_player_that_fails_to_take_events_is_folded():
    player = Scripted()
    player.receive = lambda event: 1 / 0
    dealer, events = play_against_callers(player)
    assert ev.Fold("odd") in events
    assert dealer.seats["odd"].first_fault.startswith("ZeroDivisionError")


def test_the_dealer_marks_an_all_in():
    _, events = play_against_callers(Scripted(lambda turn: ev.Raise("odd", 2000)))
    assert ev.Raise("odd", 2000, all_in=True) in events


def test_a_player_that_hangs_is_folded_and_the_table_plays_on():
    release = threading.Event()
    try:
        dealer, events = play_against_callers(Scripted(lambda turn: release.wait()), time_limit=1)
        assert ev.Fold("odd") in events
        assert ev.Fold("odd") in dealer.play_hand().events
        assert [seat.faults for seat in dealer.seats.values()] == [2, 0, 0]
    finally:
        release.set()


def test_a_time_limit_changes_nothing_for_quick_players():
    timed = Fish(random.Random(1))
    plain = Fish(random.Random(1))
    assert play_against_callers(timed, time_limit=60)[1] == play_against_callers(plain)[1]
    assert timed.round.events == plain.round.events


@pytest.mark.parametrize("names", [["a"], list("abcdefghijk"), ["a", "a"], ["a", "b\nb folds"], ["a", ""]])
def test_impossible_tables_are_refused(names):
    with pytest.raises(BadInputError):
        Dealer([Seat(name, Scripted()) for name in names], random.Random(0))


def flop_after(stacks, actions):
    """Everyone limps for 20, and the first player opens the flop."""
    names = list(stacks)
    return RoundInfo(
        [
            ev.HandStart(1, 10, 20),
            *(ev.Sit(name, seat, stacks[name] + 20) for seat, name in enumerate(names, 1)),
            ev.Button(len(names)),
            ev.Blind(names[0], "small", 10),
            ev.Blind(names[1], "big", 20),
            *(ev.Call(name, 20) for name in [*names[2:], names[0]]),
            ev.Check(names[1]),
            ev.Board(ev.Street.FLOP, ("2c", "7d", "Kh")),
            *actions,
        ]
    )


@pytest.mark.parametrize(("shoves", "min_raise"), [([199], None), ([200], 300), ([160, 220, 230], 330)])
def test_short_all_ins_reopen_the_betting_once_they_add_up_to_a_raise(shoves, min_raise):
    short = {f"short {total}": total for total in shoves}
    raises = [ev.Raise(name, total, all_in=True) for name, total in short.items()]
    hand = flop_after({"a": 900, **short, "z": 900}, [ev.Bet("a", 100), *raises, ev.Call("z", shoves[-1])])
    assert (hand.to_act, hand.to_call, hand.min_raise) == ("a", shoves[-1] - 100, min_raise)


def test_an_all_in_below_the_big_blind_does_not_reopen_the_betting():
    hand = flop_after({"a": 900, "b": 5, "c": 900}, [ev.Check("a"), ev.Bet("b", 5, all_in=True)])
    assert (hand.to_act, hand.min_raise) == ("c", 25)
    hand.events.append(ev.Call("c", 5))
    assert (hand.to_act, hand.min_raise) == ("a", None)
