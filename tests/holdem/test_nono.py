import io
import random
from pathlib import Path

import numpy as np
import pytest
import torch

from examples.holdem import checkpoint
from examples.holdem import events as ev
from examples.holdem.card_lessons import deal_lessons
from examples.holdem.cards import equity
from examples.holdem.features import describe
from examples.holdem.network import NonoNet
from examples.holdem.nono import SHIPPED_NETWORK, Nono, load_brain
from examples.holdem.opponents import OpponentBook
from examples.holdem.round_info import RoundInfo
from examples.holdem.rules import HandState
from examples.holdem.simulation import Score, Simulation
from examples.holdem.training import Trainer
from qship import BadInputError


def facing_a_shove(cards):
    return [
        ev.HandStart(1, 10, 20),
        ev.Sit("Nono", 1, 2000),
        ev.Sit("other", 2, 2000),
        ev.Button(2),
        ev.Blind("other", "small", 10),
        ev.Blind("Nono", "big", 20),
        ev.HoleCards("Nono", cards),
        ev.Raise("other", 2000, all_in=True),
    ]


@pytest.mark.parametrize(("cards", "answer"), [(("As", "Ah"), ev.Call), (("3c", "2d"), ev.Fold)])
def test_the_shipped_network_reads_its_cards(cards, answer):
    nono, events = Nono(random.Random(0), load_brain()), facing_a_shove(cards)
    for event in events:
        nono.receive(event)
    assert isinstance(nono.act(HandState(events).turn), answer)


def test_the_shipped_network_beats_the_fish():
    simulation = Simulation(["nono", *["fish"] * 9], seed=3)
    for _ in simulation.play(1000):
        pass
    assert simulation.scores["Nono"].interval[0] > 0
    assert simulation.seats[0].faults == 0


def test_the_inputs_hold_the_cards_and_the_opponents():
    events, book = facing_a_shove(("As", "2d")), OpponentBook()
    now, turn = RoundInfo(events).snapshot(), HandState(events).turn
    stranger = describe(now, turn, book)
    assert np.argwhere(stranger.cards).tolist() == [[0, 1, 0], [0, 3, 12]]
    assert (stranger.costs[0], stranger.stakes[1:].any()) == (99, False)
    for _ in range(96):
        book.remember(events)
    assert book.habits("other").early_raises == 0.97
    assert book.habits("other").late_raises == 0.25
    assert not np.array_equal(describe(now, turn, book).context, stranger.context)


def test_equity_matches_known_odds():
    rng = random.Random(0)
    assert equity(("As", "Ah"), (), 1, rng, 4000) == pytest.approx(0.852, abs=0.02)
    assert equity(("2c", "3d"), ("As", "Ks", "Qs", "Js", "Ts"), 3, rng, 10) == 0.25


def test_lessons_give_each_of_nine_hands_an_equal_chance():
    grids, chances = deal_lessons(4000, np.random.default_rng(0))
    assert chances.mean(axis=0) == pytest.approx([1 / 2, 1 / 3, 1 / 5, 1 / 9], abs=0.02)
    assert np.unique(grids.sum(axis=(2, 3)), axis=0).tolist() == [[2, 0], [2, 3], [2, 4], [2, 5]]


def test_the_interval_is_that_of_the_mean():
    score = Score()
    for won in [3, -1] * 50:
        score.add(won)
    assert score.per_100 == 100
    assert score.interval == pytest.approx((60.6, 139.4), abs=0.01)


def test_training_learns_and_repeats_with_its_seed():
    def trained():
        trainer = Trainer(seed=5)
        trainer.run([0, 0.5])
        return trainer.network

    def error_of(network):
        grids, chances = map(torch.from_numpy, deal_lessons(500, np.random.default_rng(0)))
        return (network.reader(grids).sigmoid() - chances).square().mean()

    first, second, untrained = trained(), trained(), Trainer(seed=5).network
    assert all(map(torch.equal, first.parameters(), second.parameters()))
    assert not any(map(torch.equal, first.parameters(), untrained.parameters()))
    assert error_of(first) < 0.75 * error_of(untrained)


def saved(content):
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()


def test_the_shipped_checkpoint_is_of_the_current_version():
    assert torch.load(SHIPPED_NETWORK)["format_version"] == checkpoint.FORMAT_VERSION == 1


def test_a_version_1_checkpoint_opens_whole():
    sample = Path(__file__).parents[1] / "samples" / "holdem-checkpoint-v1.pth"
    loaded = checkpoint.load(sample.read_bytes(), sample).state_dict()
    torch.testing.assert_close(loaded, torch.load(sample)["state_dict"], rtol=0, atol=0)


NAN_WEIGHTS = {name: weights * torch.nan for name, weights in NonoNet().state_dict().items()}
BAD_NETWORKS = {
    "is empty": b"",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "is damaged, or": SHIPPED_NETWORK.read_bytes()[:5000],
    "not a checkpoint of Nono": saved(torch.nn.Linear(2, 2).state_dict()),
    "format version 2": saved({"format_version": 2}),
    "not numbers": saved({"format_version": 1, "state_dict": NAN_WEIGHTS}),
    "LiteRT cannot load": b"\x20\0\0\0TFL3 cut short",
}


@pytest.mark.parametrize("cause", BAD_NETWORKS)
def test_a_bad_network_is_explained(cause, tmp_path):
    (tmp_path / "bot").write_bytes(BAD_NETWORKS[cause])
    with pytest.raises(BadInputError, match=cause):
        load_brain(tmp_path / "bot")
