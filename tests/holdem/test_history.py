import dataclasses
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from examples.holdem import events as ev
from examples.holdem.history import parse
from examples.holdem.round_info import RoundInfo, RoundSnapshot
from qship import BadInputError
from qship.storage.text import read_text

SAMPLE = Path(__file__).parent.parent / "samples" / "holdem-history-v1.txt"
TEXT = SAMPLE.read_text(encoding="utf-8")


def up_to(event):
    events = parse(TEXT)[0]
    return RoundInfo(events[: events.index(event) + 1])


def test_everything_is_derived_from_the_events():
    hand = up_to(ev.Raise("river rat", 1200, all_in=True))
    assert (hand.blinds, hand.button, hand.street, hand.board) == ((25, 50), 2, ev.Street.PREFLOP, ())
    assert [sit.player for sit in hand.players] == ["Café Noir", "river rat", "idle", "[red]kite"]
    assert (hand.remaining, hand.all_in) == (("river rat", "[red]kite", "Café Noir"), ("river rat",))
    assert (hand.pot, hand.to_act, hand.to_call, hand.min_raise) == (1400, "[red]kite", 1150, 2250)
    assert RoundInfo.__slots__ == ("events",)
    for field in dataclasses.fields(RoundSnapshot)[1:]:
        assert getattr(hand, field.name) == getattr(hand.snapshot(), field.name)


def test_an_uncalled_bet_goes_back():
    hand = up_to(ev.Call("[red]kite", 1900, all_in=True))
    assert (hand.pot, hand.chips["Café Noir"], hand.all_in) == (7400, 1900, ("river rat", "[red]kite"))
    assert RoundInfo(parse(TEXT)[1]).chips == {"Café Noir": 5650, "river rat": 3650, "[red]kite": 0}


def test_a_snapshot_never_changes():
    hand = up_to(ev.Raise("Café Noir", 150))
    snapshot = hand.snapshot()
    before = repr(snapshot)
    with ThreadPoolExecutor(4) as pool:
        readings = pool.map(repr, [snapshot] * 50)
        hand.events.append(ev.Call("river rat", 150))
        assert set(readings) == {before}
    assert (snapshot.pot, hand.pot) == (225, 350)
    with pytest.raises(dataclasses.FrozenInstanceError):
        snapshot.pot = 0
    with pytest.raises(TypeError):
        snapshot.chips["idle"] = 0


def thousands(separator):
    return re.sub(r"\$(\d)(\d{3})", rf"$\1{separator}\2", TEXT).encode()


SAVED_FORMS = {
    "CRLF and a BOM": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": TEXT.replace("\n", "\r").encode(),
    "UTF-16": TEXT.encode("utf-16"),
    "blank lines and padding": TEXT.replace("\n", " \t\n\n  ").encode(),
    "joined files": TEXT.replace("Starting", "\ufeffStarting").encode(),
    "decomposed accents": unicodedata.normalize("NFD", TEXT).encode(),
    "typographic marks": TEXT.replace("'", "\u2019").replace(" - ", " \u2013 ").encode(),
    "no version": TEXT.partition("\n")[2].rstrip().encode(),
    "zero cents": re.sub(r"(\$\d+)", r"\1.00", TEXT).encode(),
    "ten as 10": TEXT.replace("Tc", "10c").encode(),
    **{f"thousands {separator!a}": thousands(separator) for separator in ",.' \u202f"},
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_read_the_same(form, tmp_path):
    (tmp_path / "hands.txt").write_bytes(SAVED_FORMS[form])
    assert parse(read_text(tmp_path / "hands.txt")) == parse(TEXT)


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("History Format: 1", "History Format: 2", "reads only History Format: 1"),
        ("Limit Type: No Limit", "Limit Type: Pot Limit", "reads only Limit Type: No Limit"),
        ("Seat 3: river rat - $1200", "Seat 2: river rat - $1200", "Café Noir already sits in seat 2"),
        ("Seat 3: river rat - $1200", "Seat 3: river rat - $12.50", "not a whole number"),
        ("Seat 3: river rat - $1200", "Seat 3: river rat", "not in the form of an event"),
        ("river rat posts small blind ($25)", "idle posts small blind ($25)", "river rat must post"),
        ("Café Noir raises to $150", "river rat folds", "it is Café Noir's turn"),
        ("Café Noir raises to $150", "Cafe Noir folds", "Cafe Noir has no seat"),
        ("Café Noir raises to $150", "Café Noir checks", "$50 to call"),
        ("Café Noir raises to $150", "Café Noir raises to $99", "from $100 to $5000"),
        ("Café Noir raises to $150", "Café Noir raises to $5001", "from $100 to $5000"),
        ("Café Noir raises to $150", "Café Noir raises $100", "such as 'raises to $60'"),
        ("Café Noir raises to $150", "Café Noir raises to $150 (all-in)", "$4850 left"),
        ("Café Noir raises to $150", "Café Noir bets $150", "that is a raise"),
        ("Café Noir calls $1200", "Café Noir calls $1050", "for the street to $1200"),
        ("Dealing Flop [2c 8d Jh]", "Dealing Flop [2c 8d Qh]", "Qh is dealt twice"),
        ("Dealing Flop [2c 8d Jh]", "Dealing Flop [2c 8d 1h]", "1h is not a card"),
        ("Dealing Flop [2c 8d Jh]", "Dealing Flop [2c 8d]", "must be 3"),
        ("Dealing Turn [5s]", "Dealing River [5s]", "the turn comes next"),
        ("Café Noir shows [Qh Qs]", "Café Noir shows [Kh Ks]", "holds [Qh Qs]"),
        ("river rat wins $3600", "river rat wins $7400", "at most $3600"),
        ("Café Noir wins $3800", "[red]kite wins $3800", "can win nothing"),
        ("Café Noir wins $3800", "End Of Hand #41", "$3800 left to award"),
        ("End Of Hand #41", "Starting Hand #42", "hand #41 has not ended"),
    ],
)
def test_an_impossible_line_is_reported_with_its_number(right, wrong, cause):
    line = TEXT.splitlines().index(right) + 1
    with pytest.raises(BadInputError, match=f"line {line}: .*{re.escape(cause)}"):
        parse(TEXT.replace(right, wrong, 1).replace("\n", "\r\n"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [(TEXT.replace("End Of Hand #42", ""), "line 39: hand #42 starts here"), ("a,b\n1,2\n", "no hands")],
    ids=["cut short", "another kind of file"],
)
def test_a_file_without_whole_hands_is_refused(text, cause):
    with pytest.raises(BadInputError, match=cause):
        parse(text)
