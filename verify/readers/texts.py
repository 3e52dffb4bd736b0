"""A text file holds one text in each line, and a table holds them in its wordiest column."""

from pathlib import Path

import numpy as np

from qship.storage.text import read_text
from qship.terminal.console import note
from verify.readers.cells import read_rows

MOST_TEXTS = 4096


def read_texts(path: Path, seed: int) -> list[list[str]]:
    """Each sample is one text, or a pair that a tab separates, as a cross-encoder takes."""
    if path.suffix.lower() in (".csv", ".tsv"):
        samples = [[text] for text in _wordiest_column(path)]
    else:
        lines = (line.strip() for line in read_text(path).replace("\ufeff", "").split("\n"))
        samples = [[part.strip() for part in line.split("\t", 1)] for line in lines if line]
    return [samples[at] for at in sorted(np.random.default_rng(seed).permutation(len(samples))[:MOST_TEXTS])]


def _wordiest_column(path: Path) -> list[str]:
    rows = [cells for _, cells in read_rows(path, may_use_spaces=False)]
    columns = [[x[at] for x in rows if x[at : at + 1] > [""]] for at in range(max(map(len, rows), default=1))]
    texts = max(columns, key=lambda column: sum(map(str.isalpha, "".join(column[1:]))))
    if len(columns) > 1:
        note(f"{path}: the texts are read from column {columns.index(texts) + 1}.")
    if texts and texts[0].isidentifier():  # It is the header.
        texts = texts[1:]
    return texts if any(map(str.isalpha, "".join(texts))) else []
