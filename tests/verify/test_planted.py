"""Random networks with planted difficulties, on every target and in every precision. A judge that owes
nothing to the gate grades each file on fresh inputs, whether the gate wrote it or not.

QSHIP_PLANTED_NETWORKS=2000 runs the long version, or 1000-2000 a part of it. `pytest -s` shows each case.
"""

import os
import random
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

from qship import BadInputError, CheckFailedError
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES
from tests.export.networks import Net, resnet18
from tests.export.test_random_networks import random_network
from tests.verify.planted.layouts import joined_outputs, stateful
from tests.verify.planted.steps import awkward_step

PRECISIONS = ("fp32", "fp16", "int8-weights", "int8", "int8-full", "int16x8")
GRADES = ("wrong", "fair", "good")


def planned(seed, has_micro):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    precision = PRECISIONS[seed % len(PRECISIONS)]
    targets = ["tflite"] * 5 + ["standalone", "wasm"] + ["onnx"] * 3 * (precision == "fp32")
    target = rng.choice(targets + ["c"] * (has_micro and precision not in ("fp16", "int8-weights")))
    kind = rng.choices([joined_outputs, awkward_step, stateful], [70, 22, 8])[0]
    case = kind(rng, precision)
    case.options |= {"target": "c", "standalone": True} if target == "standalone" else {"target": target}
    case.options |= {} if target == "onnx" else {"precision": precision}
    return case, f"{kind.__name__} {target} {precision}"


def grade_of(case, path):
    file = ModelFile.read(path)
    usual = next(runtime for runtime in RUNTIMES.values() if runtime.kind == file.kind)
    runtime = RUNTIMES["micro"] if path.is_dir() and file.kind == "tflite" else usual
    with closing(runtime.load(file.content, file.signature)) as runner:

        def run(inputs):
            calls = [port.to_stored(x[:, None]) for port, x in zip(file.contract.inputs, inputs, strict=True)]
            outputs = zip(file.contract.outputs, runner.run(calls)[0], strict=True)
            return [port.to_real(y)[:, 0] for port, y in outputs]

        with np.errstate(all="ignore"):
            return GRADES[case.grade(run)]


def outcome_of(ship, case, folder):
    """What the gate did, the judge's grade, and the gate's words."""
    try:
        exported = ship(case.network, folder, **case.options)
        return "warned" if exported.warnings else "passed", grade_of(case, exported.path), exported.warnings
    except (CheckFailedError, BadInputError) as error:
        words = error.cause.splitlines()[:2]
    try:
        return "refused", grade_of(case, ship(case.network, folder, verify=False, **case.options).path), words
    except (CheckFailedError, BadInputError):
        return "refused", "unbuilt", words


@pytest.mark.timeout(0)
def test_each_file_is_right_or_refused_and_good_ones_pass(ship, micro, tmp_path):
    outcomes = {}
    for seed in range(*map(int, os.environ.get("QSHIP_PLANTED_NETWORKS", "48").split("-"))):
        case, label = planned(seed, bool(micro))
        answer, grade, words = outcome_of(ship, case, tmp_path / str(seed))
        outcomes[seed] = answer, grade, label.split()[-1]
        print(seed, label, answer, grade, *words)
    print(Counter(outcome[:2] for outcome in outcomes.values()))
    assert [
        seed for seed, (answer, grade, _) in outcomes.items() if grade == "wrong" and answer != "refused"
    ] == []
    good = {seed: outcome for seed, outcome in outcomes.items() if outcome[1] == "good"}
    doubted = {seed: precision for seed, (answer, _, precision) in good.items() if answer != "passed"}
    assert len(good) > len(outcomes) / 3
    assert len(doubted) <= 0.02 * len(good), doubted
    assert "fp32" not in doubted.values(), doubted


def is_constant(network, shape):
    """As when a norm follows a global pooling. No samples prove anything of such a network."""
    with torch.no_grad():
        first, second = (network.eval()(10 * torch.randn(shape)) for _ in range(2))
    return torch.allclose(first, second, rtol=0, atol=1e-3 * float(first.abs().max()))


@pytest.mark.parametrize("seed", range(int(os.environ.get("QSHIP_QUIET_NETWORKS", "12"))))
def test_a_random_network_raises_no_alarm(ship, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = (1, *rng.sample(range(2, 10), 3))
    network = random_network(rng, torch.randn(shape))
    while is_constant(network, shape):
        network = random_network(rng, torch.randn(shape))
    assert ship(network, input_shapes=[shape]).warnings == []


def transformer():
    return Net(
        nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True), 2)
    )


@pytest.mark.parametrize(("build", "shape"), [(transformer, (1, 10, 32)), (resnet18, (1, 3, 64, 64))])
def test_a_usual_network_raises_no_alarm(ship, build, shape):
    assert ship(build(), input_shapes=[shape]).warnings == []
