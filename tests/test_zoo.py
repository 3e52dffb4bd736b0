"""The quickest of the zoo's public models, from their makers' files to a judgement outside the gate."""

import numpy as np
import pytest

from benchmarks.zoo import ocr, speech
from benchmarks.zoo.model import on_onnxruntime
from benchmarks.zoo.trial import Result, try_out

MODELS = {model.name: model for model in (*speech.MODELS, *ocr.MODELS)}


@pytest.mark.parametrize(("name", "fewest"), [("silero-vad", 500), ("ocr-direction", 64)])
def test_one_command_gives_a_file_that_does_the_task(name, fewest, tmp_path):
    model, folder = MODELS[name], tmp_path / name
    score = try_out(model, folder).score
    assert score.kept == score.total >= fewest
    assert Result.read(folder).score == score

    # The judge notices a file that reads its input backwards.
    source = on_onnxruntime(next(folder.glob("*.onnx")))
    pinned = [np.array(16_000)] if name == "silero-vad" else []
    wrong = model.judge(folder, lambda x, *state: source(np.flip(x).copy(), *state, *pinned))
    assert wrong.kept < wrong.total
