"""A text file holds one text in each line, and a table in its wordiest column. A .tsv may hold pairs."""

import unicodedata
from pathlib import Path

import numpy as np

from qship.storage.text import read_text
from qship.terminal.console import note
from verify.readers.cells import read_rows

MOST_TEXTS = 4096
_LONGEST_WIDE_WORD = 4


def read_texts(path: Path, seed: int) -> list[list[str]]:
    """Each sample is one text, or a pair that a tab separates, as a cross-encoder takes."""
    if path.suffix.lower() in (".csv", ".tsv"):
        samples = _texts_in_table(path)
    else:
        lines = (line.strip() for line in read_text(path).replace("\ufeff", "").split("\n"))
        samples = [[part.strip() for part in line.split("\t", 1)] for line in lines if line]
    return [samples[at] for at in sorted(np.random.default_rng(seed).permutation(len(samples))[:MOST_TEXTS])]


def _texts_in_table(path: Path) -> list[list[str]]:
    rows = [cells for _, cells in read_rows(path, may_use_spaces=False)]
    width = max(map(len, rows), default=1)
    columns = [[x[at] for x in rows if x[at : at + 1] > [""]] for at in range(width)]
    first, *others = sorted(range(width), key=lambda at: -sum(map(str.isalpha, "".join(columns[at][1:]))))
    partners = [at for at in others if path.suffix.lower() == ".tsv" and _holds_phrases(columns[at])]
    places = sorted([first, *partners[:1]])
    if width > 1:
        note(f"{path}: the texts are read from {' and '.join(f'column {at + 1}' for at in places)}.")
    samples = [parts for x in rows if (parts := [x[at] for at in places if x[at : at + 1] > [""]])]
    if samples and all(map(str.isidentifier, samples[0])):  # It is the header.
        samples = samples[1:]
    return samples if any(letter.isalpha() for parts in samples for letter in "".join(parts)) else []


def _holds_phrases(column: list[str]) -> bool:
    """A label or an id is one word. Chinese and Japanese have no spaces, so their length tells."""
    phrases = [
        cell
        for cell in column
        if sum(any(map(str.isalpha, word)) for word in cell.split()) > 1
        or sum(unicodedata.east_asian_width(letter) == "W" for letter in cell) > _LONGEST_WIDE_WORD
    ]
    return len(phrases) > len(column) / 2
