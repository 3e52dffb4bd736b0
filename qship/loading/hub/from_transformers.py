"""A transformers config names the head, and the preprocessors beside it show what the model takes."""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from qship import BadInputError
from qship.formats.signature import TensorSpec
from qship.loading.hub.model import HubModel
from qship.settings.reading import ModelOptions

LOADING = {"dtype": torch.float32, "attn_implementation": "eager"}
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_SOUND_INPUTS = ("input_values", "input_features")
_PICTURE_SIDE = 224  # A processor that does not resize leaves the picture at this size.
_LEAST_VARIANCE = 1e-7  # The extractors add it, so that silence stays silent.

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load(folder: Path, name: Path, options: ModelOptions) -> HubModel:
    trust = {"trust_remote_code": options.trust_remote_code}
    config = transformers.AutoConfig.from_pretrained(folder, **trust)
    network, missing = from_pretrained(_class_of(config, name, options), folder, options.trust_remote_code)
    model = HubModel(network, _call, missing={key: network.get_parameter_or_buffer(key) for key in missing})
    if options.key:
        model.network = _part(network, options.key, name)
    elif config.is_encoder_decoder and "decoder_input_ids" in _parameters(network) and not _has_head(network):
        model.network = network.get_encoder()
        model.remarks.append(f"{name} generates its output step by step, so its encoder alone is exported.")
    takes = _parameters(model.network)
    if sound := next((each for each in _SOUND_INPUTS if each in takes), None):
        _take_sound(model, sound, transformers.AutoFeatureExtractor.from_pretrained(folder, **trust))
    if "pixel_values" in takes:
        _take_pictures(model, transformers.AutoImageProcessor.from_pretrained(folder, **trust))
    if "input_ids" in takes:
        tokenizer = _tokenizer(folder, trust)
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
        limit = tokenizer.model_max_length if tokenizer else None
        model.take_text(tokenizer, text_inputs(tokenizer, model.network), limit, positions)
    if not model.inputs:
        raise BadInputError(
            f"{name} takes neither text, pictures nor sound.",
            "Build it in a function, and give that as --arch.",
        )
    labels = [str(label) for _, label in sorted((getattr(config, "id2label", None) or {}).items())]
    if not all(re.fullmatch(r"LABEL_\d+", label) for label in labels):
        model.labels = tuple(labels)
    return model


def from_pretrained(kind: Any, folder: Path, trusted: bool) -> tuple[Any, list[str]]:
    """Return the network and the keys that its files lack, which transformers fills in at random."""
    network, found = kind.from_pretrained(
        folder, trust_remote_code=trusted, output_loading_info=True, **LOADING
    )
    return network, sorted(found["missing_keys"])


def text_inputs(tokenizer: Any, network: Any) -> list[str]:
    given = tokenizer.model_input_names if tokenizer else _TEXT_INPUTS[:2]
    return [name for name in _TEXT_INPUTS if name in given and name in _parameters(network)]


def _class_of(config: Any, name: Path, options: ModelOptions) -> Any:
    wanted = options.arch or next(iter(config.architectures or ()), "AutoModel")
    # A repository's own class is reached through the Auto class that it is registered under.
    own = {str(target).rpartition(".")[2]: auto for auto, target in getattr(config, "auto_map", {}).items()}
    if wanted in own and not options.trust_remote_code and not hasattr(transformers, wanted):
        raise ValueError("It needs trust_remote_code.")
    kind = getattr(transformers, own.get(wanted, wanted), None)
    if not isinstance(kind, type) or not (
        issubclass(kind, transformers.PreTrainedModel) or kind.__name__.startswith("AutoModel")
    ):
        raise BadInputError(
            f"transformers {transformers.__version__} has no model class {wanted}, which {name} is to be.",
            "Name one with --arch, such as AutoModel or AutoModelForSequenceClassification.",
        )
    return kind


def _has_head(network: Any) -> bool:
    """A classifier on an encoder and a decoder makes the decoder's input itself."""
    return network.base_model is not network and not network.can_generate()


def _part(network: Any, key: str, name: Path) -> Any:
    parts = {
        path: x for path, x in network.named_modules() if path and isinstance(x, transformers.PreTrainedModel)
    }
    if not (found := [part for path, part in parts.items() if f".{path}".endswith(f".{key}")]):
        remedy = f"Give --key one of: {', '.join(parts)}." if parts else "Leave out --key."
        raise BadInputError(f"{name} has no part {key!r}.", remedy)
    return parts.get(key, found[0])


def _parameters(network: Any) -> Mapping[str, Any]:
    return inspect.signature(network.forward).parameters


def _tokenizer(folder: Path, trust: dict[str, bool]) -> Any:
    """Without its files, transformers makes up a tokenizer that knows no word."""
    has_files = any(any(folder.glob(pattern)) for pattern in ("tokenizer*", "vocab*", "*.model"))
    return transformers.AutoTokenizer.from_pretrained(folder, **trust) if has_files else None


def _take_sound(model: HubModel, name: str, extractor: Any) -> None:
    """A second of noise shows whether the extractor passes sound on, levels it, or computes features."""
    model.feature_extractor, rate = extractor, extractor.sampling_rate
    noise = np.random.default_rng(0).uniform(-0.1, 0.3, rate).astype(np.float32)
    second = np.asarray(extractor(noise, sampling_rate=rate)[name])
    model.inputs.append(TensorSpec(name, second.shape, "float32"))
    if not second.size == second.shape[-1] >= rate:
        return
    heard = second.ravel()[:rate]  # Padding may follow.
    if np.allclose(heard, noise, atol=1e-4):
        model.sample_rate = rate
    elif np.allclose(heard, _levelled(torch.from_numpy(noise)).numpy(), atol=1e-4):
        model.sample_rate = rate
        remark = "The model takes sound from -1 to 1, since its extractor's normalisation is built in."
        model.prepare_inside(name, _levelled, remark)


def _levelled(sound: Tensor) -> Tensor:
    centred = sound - sound.mean(-1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + _LEAST_VARIANCE)


def _take_pictures(model: HubModel, processor: Any) -> None:
    """Processors work in many ways, so black and white show the normalisation, and a colour the order."""
    channels = getattr(model.network.config, "num_channels", 3)
    colour = np.linspace(0, 255, channels + 2)[1:-1].round()
    blanks = [np.full((_PICTURE_SIDE, _PICTURE_SIDE, channels), x, np.uint8) for x in (0, 255, colour)]
    results = [np.asarray(processor(images=x)["pixel_values"], np.float64) for x in blanks]
    model.inputs.append(TensorSpec("pixel_values", results[0].shape, "float32"))
    if results[0].ndim != 4:
        return
    low, high, coloured = (np.median(x, axis=(0, 2, 3)) for x in results)
    order = [int(abs(colour - level).argmin()) for level in 255 * (coloured - low) / (high - low)]
    if order != sorted(order) == list(range(channels)):
        low, high = low[np.argsort(order)], high[np.argsort(order)]
        model.prepare_inside(
            "pixel_values",
            lambda x: torch.cat([x[:, at : at + 1] for at in order], 1),
            "The model takes RGB, since its processor's flip of the channels is built in. Do not flip again.",
        )
    model.pixel_mean, model.pixel_std = (
        tuple(x.round(6).tolist()) for x in (-low / (high - low), 1 / (high - low))
    )


def _call(network: Any, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """A cache of past keys is no tensor, and a file that takes whole texts has no use for one."""
    no_cache = {"use_cache": False} if getattr(network.config, "use_cache", False) else {}
    outputs = network(**inputs, **no_cache, return_dict=True)
    return {name: value for name, value in outputs.items() if isinstance(value, Tensor)}
