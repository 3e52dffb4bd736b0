import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from examples.holdem.__main__ import main
from examples.holdem.history import parse
from examples.holdem.nono import SHIPPED_NETWORK, load_brain
from examples.holdem.round_info import RoundInfo
from examples.holdem.simulation import Simulation
from examples.holdem.training import Trainer

ROOT = Path(__file__).resolve().parents[2]
SAMPLE = ROOT / "tests" / "samples" / "holdem-history-v1.txt"


@pytest.fixture
def holdem(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as usage_error:
            status = usage_error.code
        return status, *capsys.readouterr()

    return call


def test_the_report_agrees_with_the_log(holdem, tmp_path):
    status, out, err = holdem("simulate", "--hands", 40, "--log", "logs/hands.txt")
    assert (status, err) == (0, "")
    won = Counter()
    for events in parse((tmp_path / "logs" / "hands.txt").read_text(encoding="utf-8")):
        won.update({name: chips - 2000 for name, chips in RoundInfo(events).chips.items()})
    reported = {line[:10].strip(): float(line[10:20]) for line in out.splitlines()[2:]}
    assert list(reported) == ["Nono", *(f"fish {number}" for number in range(1, 10))]
    assert reported == pytest.approx({name: chips / 20 / 40 * 100 for name, chips in won.items()}, abs=0.051)


def test_a_seed_gives_the_same_output_in_any_process(run, tmp_path):
    def output(seed, hash_seed):
        table = ["--bot", "rule", "--opponents", "fish:3,random", "--hands", 40, "--log", tmp_path / "log"]
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        result = run("examples.holdem", "simulate", "--seed", seed, *table, cwd=ROOT, env=environment)
        assert result.returncode == 0, result.stderr
        return result.stdout, (tmp_path / "log").read_bytes()

    first = output(1, "1")
    assert output(1, "2") == first
    assert output(2, "1")[1] != first[1]


def test_replay_shows_the_state_after_each_event(holdem):
    status, out, _ = holdem("replay", SAMPLE)
    rows = [[cell.strip() for cell in line.split("|")] for line in out.splitlines() if line]
    assert (status, len(rows)) == (0, sum(map(len, parse(SAMPLE.read_text(encoding="utf-8")))))
    assert [
        "[red]kite calls $1200",
        "preflop",
        "pot $2550",
        "Café Noir to act: $1050 to call, min raise to $2250",
        "in: river rat (all-in), [red]kite, Café Noir",
    ] in rows
    assert holdem("replay", SAMPLE, "--hand", 42)[1] == out.split("\n\n")[1]


def test_train_leaves_a_network_and_its_inputs(holdem, tmp_path):
    assert holdem("train", "--minutes", 0.001, "-o", "run")[0] == 0
    with np.load(tmp_path / "run" / "inputs.npz") as inputs:
        assert list(inputs) == ["cards", "context"]
        assert len(inputs["cards"]) == len(inputs["context"]) > 100
        values = load_brain(tmp_path / "run" / "nono.pth")(inputs["cards"][0], inputs["context"][0])
    assert values.shape == (4,)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["replay", "absent.txt"], "absent.txt does not exist"),
        (["replay", SHIPPED_NETWORK], "not a text file"),
        (["replay", SAMPLE, "--hand", 7], "no hand #7"),
        (["simulate", "--bot", "shark"], "one of: nono, fish, random, rule"),
        (["simulate", "--hands", 0], "whole number above 0"),
        (["simulate", "--opponents", "fish:10"], "1 to 9 opponents"),
        (["simulate", "--log", "."], "is a folder"),
        (["simulate", "--bot", SHIPPED_NETWORK, "--log", SHIPPED_NETWORK], "would overwrite"),
        (["train", "--minutes", "nan"], "number above 0"),
        (["train", "-o", SAMPLE], "Cannot write"),
    ],
)
def test_bad_input_exits_2_with_its_cause(holdem, words, cause):
    status, out, err = holdem(*words)
    assert (status, out) == (2, "")
    assert cause in err


def test_an_interruption_keeps_earlier_files(holdem, tmp_path, monkeypatch):
    def interrupt(self, _):
        self.hands = 1
        raise KeyboardInterrupt

    monkeypatch.setattr(Simulation, "play", interrupt)
    monkeypatch.setattr(Trainer, "run", interrupt)
    earlier = {"nono.pth": SHIPPED_NETWORK.read_bytes(), "log.txt": SAMPLE.read_bytes()}
    for name, content in earlier.items():
        (tmp_path / name).write_bytes(content)
    assert holdem("simulate", "--log", "log.txt")[0] == holdem("train", "-o", ".")[0] == 130
    assert all((tmp_path / name).read_bytes() == content for name, content in earlier.items())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["interrupted.pth", "log.txt", "nono.pth"]


def test_a_missing_extra_exits_3():
    program = (
        "import runpy, sys; sys.modules['phevaluator'] = None;"
        "runpy.run_module('examples.holdem', run_name='__main__')"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, "simulate"], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert result.returncode == 3
    assert 'pip install ".[holdem]"' in result.stderr
