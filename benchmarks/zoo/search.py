"""A sentence encoder, as it serves semantic search."""

from pathlib import Path

import numpy as np

from benchmarks.zoo.model import Model, Run, Score
from benchmarks.zoo.samples import given_sentences, judging_sentences
from qship.arrays import Array

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def _save_sentences(folder: Path) -> None:
    (folder / "sentences.txt").write_text("\n".join(given_sentences(64)), encoding="utf-8")


def _neighbours(embeddings: Array) -> Array:
    cosines = embeddings @ embeddings.T
    np.fill_diagonal(cosines, -1)
    return cosines.argmax(axis=1)


def _judge(folder: Path, run: Run) -> Score:
    """Each sentence looks for its nearest among the others."""
    from sentence_transformers import SentenceTransformer

    source, sentences = SentenceTransformer(_MINILM, device="cpu"), judging_sentences(128)
    names = ("input_ids", "attention_mask", "token_type_ids")
    tokens = (source.tokenizer(sentence, return_tensors="np") for sentence in sentences)
    embeddings = np.concatenate([run(*(each[name] for name in names))[0] for each in tokens])
    return Score.of(_neighbours(embeddings) == _neighbours(source.encode(sentences)), "neighbours")


MODELS = [
    Model("minilm", f"hf:{_MINILM} --inputs sentences.txt", _save_sentences, _judge, "int8-weights", 0.95)
]
