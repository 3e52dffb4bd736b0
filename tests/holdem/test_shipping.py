"""The shipped network through qship's public commands, and back to the table."""

import numpy as np
import pytest

from examples.holdem.nono import SHIPPED_NETWORK, load_brain
from examples.holdem.simulation import Simulation

FOLDER = SHIPPED_NETWORK.parent
MODEL = [SHIPPED_NETWORK, "--arch", f"{FOLDER / 'network.py'}:NonoNet", "--inputs", FOLDER / "inputs.npz"]


def test_the_exported_file_is_verified_and_plays_the_same(run, tmp_path):
    exported = tmp_path / "nono.tflite"
    result = run("export", "tflite", *MODEL, "-o", exported)
    assert result.returncode == 0, result.stderr
    result = run("verify", MODEL[0], exported, *MODEL[1:], "--runtimes", "litert")
    assert result.returncode == 0, result.stdout + result.stderr

    in_torch, in_litert = load_brain(), load_brain(exported)
    with np.load(FOLDER / "inputs.npz") as inputs:
        for decision in zip(inputs["cards"], inputs["context"], strict=True):
            assert in_litert(*decision) == pytest.approx(in_torch(*decision), abs=1e-4)

    def hands(bot):
        return [hand.events for hand in Simulation([bot, *["fish"] * 9], seed=0).play(50)]

    assert hands(str(exported)) == hands("nono")
