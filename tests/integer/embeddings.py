"""Networks with large constants that are no layer's weights."""

import torch
from torch import nn

from tests.integer.networks import Net

WORDS, WIDTH = 2000, 64


def tokens(count, length=6):
    return torch.randint(WORDS, (count, length))


def tagger():
    return Net(lambda ids, table, head: head(table(ids)), nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, 5))


def language_model():
    """Its head is tied to its table."""
    table, head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
    head.weight = table.weight
    layers = table, nn.Linear(WIDTH, WIDTH), head
    return Net(lambda ids, table, mix, head: head(mix(table(ids)).tanh()), *layers)


def holding(values, function):
    """The function takes the input and the constant."""
    network = Net(lambda x: function(x, network.values))
    network.register_buffer("values", values)
    return network
