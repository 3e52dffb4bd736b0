"""Hugging Face models in one command. Files are judged against the libraries, on texts the gate never saw."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image

from export.backends import TARGETS
from export.destination import destination
from export.job import build
from export.project.entries import read_entries
from export.project.lock import Lock
from export.project.saving import Saving
from qship import BadInputError
from qship.formats.contract import Normalisation
from qship.formats.model_file import ModelFile
from qship.loading.hub import open_hub_model
from qship.runtimes.in_process import LoadedFile
from qship.settings.compiling import WasmSettings
from qship.settings.reading import ModelOptions
from tests.conftest import ROOT
from verify.completing import completed

WORDS = "the a cat dog sat ran on under mat tree quickly slowly and then".split()  # noqa: SIM905
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def run_file(path, inputs):
    file = ModelFile.read(path)
    arrays = [np.asarray(inputs[spec.name]).astype(spec.dtype) for spec in file.contract.real.inputs]
    if file.onnx:
        import onnxruntime

        session = onnxruntime.InferenceSession(file.content)
        return session.run(
            None, {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)}
        )
    return LoadedFile(file).run(arrays)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    torch.manual_seed(0)
    folder, vocabulary = (
        tmp_path_factory.mktemp("hub") / "mood.v1",
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS],
    )
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        max_position_embeddings=24,
        id2label={0: "sad", 1: "calm", 2: "glad"},
        initializer_range=0.5,
        **TINY,
    )
    model = transformers.BertForSequenceClassification(config).eval()
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(vocabulary)})
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder, model, tokenizer


@pytest.fixture
def texts(tmp_path):
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(WORDS, rng.integers(1, 30))) for _ in range(40)]
    (path := tmp_path / "texts.txt").write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_a_text_classifier_takes_any_length_and_keeps_its_names(classifier, texts, ship, check, target):
    folder, model, tokenizer = classifier
    path = ship(
        folder, target=target, inputs=texts, dims={"tokens": "1..16"} if target == "onnx" else ()
    ).path
    (output,) = ModelFile.read(path).contract.outputs
    assert output.stored.name == "logits"
    assert target == "onnx" or output.labels == ("sad", "calm", "glad")
    for text in ("cat", "the dog ran under a tree and then sat slowly"):
        inputs = tokenizer(text, return_tensors="pt")
        np.testing.assert_allclose(run_file(path, inputs)[0], model(**inputs).logits.detach(), atol=1e-4)
    assert check(
        folder, path, inputs=texts, boards=8, runtimes="onnxruntime" if target == "onnx" else "litert"
    ).passed


def test_one_length_pads_the_texts(classifier, texts, ship, check):
    folder, model, tokenizer = classifier
    path = ship(folder, inputs=texts, dims={"tokens": [12]}).path
    assert check(folder, path, inputs=texts, boards=8, runtimes="litert").passed
    padded = tokenizer("a cat sat", padding="max_length", max_length=12, return_tensors="np")
    expected = model(**tokenizer("a cat sat", return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(run_file(path, padded)[0], expected, atol=1e-4)


def test_a_head_that_was_never_trained_is_refused(classifier, ship):
    with pytest.raises(BadInputError, match=r"lacks weights that BertForMaskedLM needs \(cls\."):
        ship(classifier[0], arch="BertForMaskedLM")


def test_a_missing_weight_matters_only_to_the_outputs_that_need_it(classifier, ship, tmp_path):
    model = transformers.BertForMaskedLM(classifier[1].config).eval()
    model.save_pretrained(folder := tmp_path / "masked")
    with pytest.raises(BadInputError, match=r"(?s)pooler\.dense.*--only-outputs last_hidden_state\."):
        ship(folder, arch="AutoModel")
    path = ship(folder, arch="AutoModel", only_outputs="last_hidden_state", dims={"tokens": [3]}).path
    inputs = {"input_ids": torch.tensor([[2, 9, 3]]), "attention_mask": torch.tensor([[1, 1, 1]])}
    expected = model.bert(**inputs).last_hidden_state.detach()
    np.testing.assert_allclose(run_file(path, inputs)[0], expected, atol=1e-4)


def test_its_own_code_runs_only_with_the_flag(classifier, ship, tmp_path, monkeypatch):
    folder, ran = shutil.copytree(classifier[0], tmp_path / "custom"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(ran)!r}, 'w').close()\n"
        "class Own(transformers.BertForSequenceClassification): ...\n"
    )
    changes = {"architectures": ["Own"], "auto_map": {"AutoModelForSequenceClassification": "own.Own"}}
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )
    with pytest.raises(BadInputError, match="--trust-remote-code"):
        ship(folder)
    assert not ran.exists()
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    assert type(open_hub_model(folder, ModelOptions(trust_remote_code=True)).network).__name__ == "Own"


def test_a_picture_model_gets_its_size_and_its_normalisation(ship, tmp_path):
    config = transformers.ViTConfig(image_size=16, patch_size=8, initializer_range=0.3, **TINY)
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessorPil(
        size={"height": 16, "width": 16}, image_mean=[0.2, 0.4, 0.5], image_std=[0.3, 0.2, 0.25]
    )
    for part in (model, processor):
        part.save_pretrained(tmp_path / "vit")
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(
        str(ship(tmp_path / "vit", pixels=True, channels_last=True).path)
    ).get_signature_runner()
    frame = np.random.default_rng(1).integers(0, 256, (16, 16, 3), np.uint8)
    expected = model(**processor(Image.fromarray(frame), return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(runner(pixel_values=frame[None])["logits"], expected, atol=1e-4)


def test_a_model_that_was_trained_on_bgr_takes_rgb(tmp_path):
    config = transformers.ViTConfig(image_size=16, patch_size=8, initializer_range=0.3, **TINY)
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.MobileViTImageProcessorPil(
        size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16}
    )
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    frame = np.random.default_rng(1).integers(0, 256, (16, 16, 3), np.uint8)
    opened = open_hub_model(tmp_path, ModelOptions())
    rgb = Normalisation.given(opened.pixel_mean, opened.pixel_std).normalised(frame.transpose(2, 0, 1)[None])
    expected = model(**processor(Image.fromarray(frame), return_tensors="pt")).logits
    torch.testing.assert_close(
        opened.call(opened.network, {"pixel_values": torch.tensor(rgb)})["logits"], expected
    )
    assert "takes RGB" in opened.remarks[0]


@pytest.mark.parametrize("normalises", [True, False])
def test_a_waveform_model_takes_sound_as_it_is_recorded(workers, tmp_path, normalises):
    sizes = {"conv_dim": (8, 8), "conv_stride": (20, 20), "conv_kernel": (20, 20)}
    config = transformers.Wav2Vec2Config(conv_bias=True, feat_extract_norm="layer", **sizes, **TINY)
    model = transformers.Wav2Vec2ForSequenceClassification(config).eval()
    extractor = transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000, do_normalize=normalises)
    for part in (model, extractor):
        part.save_pretrained(folder := tmp_path / "listener")
    sound = np.random.default_rng(0).uniform(-0.02, 0.04, (1, 8000)).astype(np.float32)
    opened = open_hub_model(folder, ModelOptions())
    expected = model(**extractor(sound[0], sampling_rate=8000, return_tensors="pt")).logits
    torch.testing.assert_close(
        opened.call(opened.network, {"input_values": torch.tensor(sound)})["logits"], expected
    )
    soundfile.write(clip := tmp_path / "a.wav", sound[0], 8000, "FLOAT")
    settings = completed(folder, WasmSettings(inputs=clip), workers)
    assert settings.sample_rate == 8000
    assert settings.inputs.stored_for(opened.inputs, None, 0).ranges == ((sound.min(), sound.max()),)


def test_a_speech_model_gives_its_encoder_and_listens_at_its_own_rate(ship, tmp_path):
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = transformers.WhisperConfig(d_model=8, num_mel_bins=8, max_source_positions=50, **sizes, **heads)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
    for part in (model, extractor):
        part.save_pretrained(tmp_path / "whisper")
    (tmp_path / "clips").mkdir()
    for pitch in range(200, 1000, 100):
        soundfile.write(tmp_path / f"clips/{pitch}.wav", np.sin(np.arange(30_000) * pitch / 7000) / 2, 44_100)
    exported = ship(tmp_path / "whisper", inputs=tmp_path / "clips")
    assert "8 samples" in exported.summary
    inputs = extractor(
        np.random.default_rng(0).normal(0, 0.1, 9000), sampling_rate=16000, return_tensors="pt"
    )
    expected = model.get_encoder()(inputs.input_features).last_hidden_state.detach()
    np.testing.assert_allclose(run_file(exported.path, inputs)[0], expected, atol=1e-4)


def test_a_changed_folder_makes_its_output_stale(classifier, workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder, target = shutil.copytree(classifier[0], tmp_path / "mood.v1"), TARGETS["onnx"]
    job = target, folder, destination(target, folder, None), target.settings(verify=False)
    Saving("", *job).save(build(*job, workers))
    assert (tmp_path / "mood.v1.onnx").exists()
    (entry,), lock = read_entries(tmp_path / "qship.toml", []), Lock(tmp_path / "qship.toml")
    assert lock.changes_since_build(entry) == []
    with (folder / "model.safetensors").open("ab") as weights:
        weights.write(b"\0")
    assert lock.changes_since_build(entry) == ["mood.v1/model.safetensors has changed since it was built"]


def test_a_stored_lock_still_pins_its_commit(monkeypatch):
    monkeypatch.chdir(ROOT / "tests/samples/project-v2-hub")
    (entry,) = read_entries(project := Path("qship.toml"), [])
    pinned = "hf:timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf"
    assert Lock(project).pinned(entry) == Path(pinned)


def test_another_folder_with_a_config_is_no_model(tmp_path, ship):
    (tmp_path / "config.json").write_text('{"learning_rate": 0.1}')
    with pytest.raises(BadInputError, match="is a folder"):
        ship(tmp_path)
