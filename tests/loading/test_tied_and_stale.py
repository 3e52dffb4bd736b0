"""Keys that a file may lack or have left over, and those that it may not."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_model
from torch import nn

from model.loading import load_network
from qship import BadInputError
from qship.settings.reading import ModelOptions

TOKENS = np.array([[3, 1, 4, 1]])


class Tied(nn.Module):
    def __init__(self, saves_buffers=False):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(9, 6), nn.Linear(6, 6), nn.Linear(6, 9, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("positions", torch.arange(4)[None], persistent=saves_buffers)
        self.register_buffer("causal", torch.ones(4, 4).tril(), persistent=saves_buffers)
        self.register_buffer("rates", 0.7 ** torch.arange(6), persistent=False)

    def forward(self, tokens):
        return self.head(self.mix(self.causal @ self.embed(tokens + self.positions) * self.rates))


def loaded(path, **options):
    options = ModelOptions(arch=f"{__file__}:Tied", input_shapes=[(1, 4)], input_types=["int64"], **options)
    return load_network(path, options).run([TOKENS])[0]


def expected(network):
    return network(torch.tensor(TOKENS)).detach().numpy()


def test_safetensors_holds_a_tied_weight_once(tmp_path):
    save_model(network := Tied(), tmp_path / "net.safetensors")
    np.testing.assert_array_equal(loaded(tmp_path / "net.safetensors"), expected(network))


@pytest.mark.parametrize("prefix", ["", "module."])
@pytest.mark.parametrize("lost", ["embed.weight", "head.weight"])
def test_either_name_of_a_tied_weight_is_enough(tmp_path, prefix, lost):
    weights = (network := Tied()).state_dict()
    torch.save({prefix + key: x for key, x in weights.items() if key != lost}, tmp_path / "net.pth")
    np.testing.assert_array_equal(loaded(tmp_path / "net.pth"), expected(network))


@pytest.mark.parametrize(
    "stale",
    [
        {"positions": torch.arange(512)[None], "causal": torch.ones(8, 8).tril().bool()},
        {"rates": (0.7 ** torch.arange(6)).half(), "mix.rotary.rates": 0.7 ** torch.arange(6)},
        {"embed.position_ids": torch.arange(512)[None], "mix.mask": torch.ones(1, 1, 8, 8).triu(1)},
    ],
)
def test_a_buffer_that_the_class_computes_or_dropped_is_passed_over(tmp_path, stale):
    torch.save((network := Tied()).state_dict() | stale, tmp_path / "net.pth")
    np.testing.assert_array_equal(loaded(tmp_path / "net.pth"), expected(network))


def test_positions_and_causal_masks_need_not_be_in_the_file(tmp_path):
    torch.save((network := Tied()).state_dict(), tmp_path / "net.pth")
    np.testing.assert_array_equal(loaded(tmp_path / "net.pth", arch_args=[True]), expected(network))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"embed.weight": None, "head.weight": None}, "missing from the file: embed.weight"),
        ({"head.weight": torch.ones(9, 6)}, "embed.weight and head.weight are tied in the class"),
        ({"rates": 0.71 ** torch.arange(6)}, "not in the class: rates"),
        ({"causal": torch.ones(4, 4).triu(1)}, "not in the class: causal"),
        ({"mix.pruning_mask": torch.eye(6)}, "not in the class: mix.pruning_mask"),
        ({"order": torch.tensor([2, 0, 1])}, "not in the class: order"),
        ({"temperature": torch.tensor(0.0)}, "not in the class: temperature"),
    ],
)
def test_what_may_have_been_learned_is_never_passed_over(tmp_path, changes, cause):
    weights = {key: x for key, x in (Tied().state_dict() | changes).items() if x is not None}
    torch.save(weights, tmp_path / "net.pth")
    with pytest.raises(BadInputError, match=cause):
        loaded(tmp_path / "net.pth")
