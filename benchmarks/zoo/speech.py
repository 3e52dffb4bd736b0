"""Silero's voice activity detector, and Whisper's encoder."""

from pathlib import Path

import numpy as np

from benchmarks.zoo.model import Model, Run, Score, from_wheel, on_onnxruntime, require
from benchmarks.zoo.samples import RATE, judging_sentences, save_recordings, spoken
from qship.arrays import Array

_WHISPER = "openai/whisper-tiny"
_STEP, _CONTEXT = 512, 64  # Each of Silero's frames begins with the end of the one before.


def _prepare_silero(folder: Path) -> None:
    from_wheel("silero-vad==6.3", "silero_vad/data/silero_vad.onnx")(folder)
    save_recordings(folder, 2)


def _judge_silero(folder: Path, run: Run) -> Score:
    """Each side carries its own state through one long recording."""
    sound = np.concatenate(list(map(spoken, judging_sentences(5))))
    frames = np.lib.stride_tricks.sliding_window_view(sound, _CONTEXT + _STEP)[::_STEP, None]

    def speech(model: Run, *rate: Array) -> Array:
        state, found = np.zeros((2, 1, 128), np.float32), []
        for frame in frames:
            chance, state = model(frame, state, *rate)
            found.append(chance.item() > 0.5)
        return np.array(found)

    expected = speech(on_onnxruntime(folder / "silero_vad.onnx"), np.array(RATE))
    require(0.3 < expected.mean() < 0.9, "tell speech from pauses")
    return Score.of(speech(run) == expected, "frames")


def _judge_whisper(folder: Path, run: Run) -> Score:
    """PyTorch's decoder writes down what each encoder heard."""
    import torch
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(_WHISPER)
    source = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(_WHISPER)

    def transcript(**heard: object) -> str:
        tokens = source.generate(**heard, language="en", max_new_tokens=48)
        return processor.decode(tokens[0], skip_special_tokens=True)

    same, words, heard = [], 0, 0
    for sentence in judging_sentences(4):
        features = processor(spoken(sentence), sampling_rate=RATE, return_tensors="pt").input_features
        expected, encoded = transcript(input_features=features), torch.tensor(run(features.numpy())[0])
        same.append(
            transcript(encoder_outputs=transformers.modeling_outputs.BaseModelOutput(encoded)) == expected
        )
        words += len(sentence.split())
        heard += sum(word in expected.split() for word in sentence.split())
    require(heard > words / 2, "hear the words")
    return Score.of(same, "transcripts")


MODELS = [
    Model(
        "silero-vad",
        "silero_vad.onnx --pin sr=16000 --input-shape 1,576 --input-shape 2,1,128 --inputs speech",
        _prepare_silero,
        _judge_silero,
    ),
    Model("whisper-tiny", f"hf:{_WHISPER} --inputs speech", save_recordings, _judge_whisper),
]
