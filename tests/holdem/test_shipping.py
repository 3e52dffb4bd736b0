"""The shipped network through qship's public commands, and back to the table."""

import random

import numpy as np
import pytest

from examples.holdem.domain import Holdem, play_for_decisions
from examples.holdem.nono import SHIPPED_NETWORK, Nono, load_brain
from examples.holdem.simulation import Simulation

FOLDER = SHIPPED_NETWORK.parent
MODEL = [
    SHIPPED_NETWORK,
    "--arch",
    f"{FOLDER / 'network.py'}:NonoNet",
    "--domain",
    f"{FOLDER / 'domain.py'}:Holdem",
]


def test_the_exported_file_is_verified_and_plays_the_same(run, tmp_path):
    exported = tmp_path / "nono.tflite"
    result = run("export", "tflite", *MODEL, "-o", exported)
    assert result.returncode == 0, result.stderr
    assert "same action on 256 of 256" in result.stdout
    result = run("verify", MODEL[0], exported, *MODEL[1:], "--runtimes", "litert")
    assert result.returncode == 0, result.stdout + result.stderr

    in_torch, in_litert = load_brain(), load_brain(exported)
    with np.load(FOLDER / "inputs.npz") as inputs:
        for decision in zip(inputs["cards"], inputs["context"], strict=True):
            assert in_litert(*decision) == pytest.approx(in_torch(*decision), abs=1e-4)

    def hands(bot):
        return [hand.events for hand in Simulation([bot, *["fish"] * 9], seed=0).play(50)]

    assert hands(str(exported)) == hands("nono")


def test_the_domain_decides_as_nono_does():
    bot, decisions = Nono(random.Random(0), load_brain()), play_for_decisions(500, random.Random(1))
    inputs = {
        "cards": np.stack([x.cards for x in decisions]),
        "context": np.stack([x.context for x in decisions]),
    }
    values = {"output": np.stack([bot.brain(x.cards, x.context) for x in decisions])}
    legal = Holdem().legal(inputs)
    chosen = np.where(legal, Holdem().scores(inputs, values), -np.inf).argmax(axis=1)
    assert (chosen == [{None: 4}.get(x, x) for x in map(bot.choose, decisions)]).mean() > 0.98
    assert len(set(chosen)) > 3 and not legal.all(axis=0)[1:].any()
    assert Holdem().show({name: x[0] for name, x in inputs.items()}).endswith("on the preflop")
