"""What `inspect` counts of weights that are stored once."""

from types import SimpleNamespace

from export.inspect.checkpoint import _layers
from tests.integer.embeddings import language_model, tokens


def test_tied_weights_count_once_in_a_checkpoint():
    network = language_model()
    layers = _layers(SimpleNamespace(module=network, call=network, example=tokens(1)))
    count = sum(x.numel() for x in network.parameters())
    assert (sum(x.parameters for x in layers), sum(x.bytes for x in layers)) == (count, 4 * count)
