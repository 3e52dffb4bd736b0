"""Dicts and tuples as arguments of `forward`, flattened to named inputs."""

from typing import NamedTuple

import numpy as np
import pytest
from torch import Tensor, nn

from model.loading import adopt_network
from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.formats.signature import TensorSpec
from qship.names import UserPackages
from qship.runtimes.in_process import LoadedFile
from qship.settings.reading import ModelOptions


class Pair(NamedTuple):
    a: Tensor
    b: Tensor


def combine(a, b, c=0):
    return a[:, :2] + 10 * b[:, :2] + 100 * c


class ByKey(nn.Module):
    def forward(self, observation: dict):
        return combine(observation["a"], observation["b"])


class ByPlace(nn.Module):
    def forward(self, pair):
        a, b = pair
        return combine(a, b)


class ByField(nn.Module):
    def forward(self, pair: Pair):
        return combine(pair.a, pair.b)


class WithState(nn.Module):
    def forward(self, x, state):
        h, c = state
        return combine(x, h, c)


class Nested(nn.Module):
    def forward(self, x, batch):
        return combine(x, batch["eyes"]["left"], batch["speed"])


class Masked(nn.Module):
    def forward(self, observation, mask):
        return combine(observation["a"], observation["b"], mask)


A, B, C = (1, 3), (1, 4), (1, 2)
FORMS = [
    (ByKey, {"a": A, "b": B}, "a b"),
    (ByKey, {"b": B, "a": A}, "b a"),
    (ByKey, {"observation.a": A, "observation.b": B}, "observation.a observation.b"),
    (ByKey, [A, B], "a b"),
    (ByPlace, [A, B], "pair_0 pair_1"),
    (ByField, [A, B], "pair_0 pair_1"),
    (ByField, {"b": B, "a": A}, "b a"),
    (WithState, [A, B, C], "x state_0 state_1"),
    (WithState, {"x": A, "h": B, "c": C}, "x h c"),
    (WithState, {"state_1": C, "state_0": B, "x": A}, "state_1 state_0 x"),
    (Nested, {"x": A, "batch.eyes.left": B, "batch.speed": C}, "x batch.eyes.left batch.speed"),
    (Masked, {"mask": C, "a": A, "b": B}, "mask a b"),
]


def assert_combines(specs, run):
    values = {shape: np.random.default_rng(shape).normal(size=shape).astype("f") for shape in (A, B, C)}
    wanted = combine(*list(values.values())[: len(specs)])
    np.testing.assert_allclose(run([values[spec.shape] for spec in specs])[0], wanted, rtol=1e-5)


@pytest.mark.parametrize(("kind", "shapes", "names"), FORMS)
def test_each_tensor_reaches_its_place(kind, shapes, names):
    network = adopt_network(kind(), ModelOptions(input_shapes=shapes), UserPackages())
    assert [spec.name for spec in network.signature.inputs] == names.split()
    assert_combines(network.signature.inputs, network.run)


def test_samples_name_the_entries():
    given = TensorSpec("b", B, "float32"), TensorSpec("a", A, "float32")
    network = adopt_network(ByKey(), ModelOptions(), UserPackages(), given)
    assert network.signature.inputs == given
    assert_combines(given, network.run)


@pytest.mark.parametrize(("shapes", "key"), [({}, "a"), ({"a": A}, "b"), ({"a": A, "c": C}, "b")])
def test_a_missing_entry_is_named(shapes, key):
    with pytest.raises(BadInputError, match=f"(?s)entry '{key}'.*--input-shape {key}="):
        adopt_network(ByKey(), ModelOptions(input_shapes=shapes), UserPackages())


def test_the_file_takes_the_names(ship):
    exported = ship(Masked(), input_shapes={"mask": (5, 2), "b": (5, 4), "a": (5, 3)}, batch=1)
    file = ModelFile.read(exported.path)
    assert [spec.name for spec in file.signature.inputs] == ["mask", "b", "a"]
    assert_combines(file.signature.inputs, LoadedFile(file).run)
