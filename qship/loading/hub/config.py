"""This answers for a model's config and its preprocessors, where PyTorch is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.dimensions import Dimension
from qship.formats.signature import TensorSpec
from qship.loading.hub import explaining_errors, open_hub_model
from qship.loading.hub.model import TOKENS
from qship.settings.reading import ModelOptions
from qship.settings.shapes import InputShape

_LONGEST_CLIP = 30  # In seconds. An extractor that pads to a fixed length also cuts to it.


class Config:
    def __init__(self, path: Path, options: ModelOptions) -> None:
        self._path, self._model = path, open_hub_model(path, options)
        self._inputs = [spec for spec in self._model.inputs if spec.name not in options.pinned]
        self.options = replace(options, **self._shapes(options))
        self.remark = " ".join(self._model.remarks)

    def settings(self) -> dict[str, Any]:
        """A wrapper may change what goes in and what comes out, so the config then gives only the shapes."""
        model, options = self._model, self.options
        found: dict[str, Any] = {"input_shapes": options.input_shapes, "dims": options.dims}
        if options.wrapper:
            return found
        if model.pixel_mean:
            found |= {"pixel_mean": model.pixel_mean, "pixel_std": model.pixel_std}
        if model.sample_rate:
            found["sample_rate"] = model.sample_rate
        if model.labels and self._gives_a_score_for_each_label():
            found["labels"] = model.labels
        return found

    def takes_text(self) -> bool:
        if self._model.tokenizer is None and any(x.name == "input_ids" for x in self._inputs):
            raise BadInputError(
                f"{self._path} has no tokenizer to read text with.",
                "Save it there with tokenizer.save_pretrained(), or give token ids as FILE.npz.",
            )
        return self._model.tokenizer is not None

    def tokenised(self, texts: list[list[str]]) -> list[dict[str, Array]]:
        """A text keeps its length, and is padded only as far as the next length that the file takes."""
        tokenizer, samples = self._model.tokenizer, []
        size = self._spec("input_ids").shape[-1]
        lengths = size.sizes if isinstance(size, Dimension) else (size or 1,)
        names = [spec.name for spec in self._inputs if None in spec.shape]
        with explaining_errors(f"The tokenizer of {self._path} failed"):
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            for parts in texts:
                encoded = tokenizer(*parts, truncation=True, max_length=lengths[-1])
                length = next((n for n in lengths if n >= len(encoded["input_ids"])), lengths[-1])
                padded = tokenizer.pad(encoded, padding="max_length", max_length=length)
                samples.append({name: np.array([padded[name]], np.int64) for name in names})
        return samples

    def listening(self, stated_rate: int | None) -> tuple[int, TensorSpec] | None:
        """Return the rate of the sound that the model takes, and the shape of one clip."""
        if not (extractor := self._model.feature_extractor):
            return None
        rate, spec = extractor.sampling_rate, self._spec(self._inputs[0].name)
        if self._model.sample_rate:
            return stated_rate or rate, spec
        if len(spec.shape) == 2:
            return rate, spec
        pads = self._extracted(np.zeros(2 * rate, np.float32)).shape == spec.shape
        length = Dimension.of("samples", range(rate // 4, _LONGEST_CLIP * rate + 1)) if pads else rate
        return rate, TensorSpec("audio", (1, length), "float32")

    def features(self, clips: list[Array]) -> list[dict[str, Array]]:
        name = self._inputs[0].name
        return [{name: clip if self._model.sample_rate else self._extracted(clip[0])} for clip in clips]

    def close(self) -> None:
        del self._model

    def _extracted(self, sound: Array) -> Array:
        extractor = self._model.feature_extractor
        return np.asarray(extractor(sound, sampling_rate=extractor.sampling_rate)[self._inputs[0].name])

    def _spec(self, name: str) -> TensorSpec:
        place = [spec.name for spec in self._inputs].index(name)
        named = {x.name: at for at, x in enumerate(self.options.input_shapes) if isinstance(x, InputShape)}
        return replace(self._inputs[place], shape=self.options.bound_shapes[named.get(name, place)])

    def _shapes(self, options: ModelOptions) -> dict[str, Any]:
        """All of a tokenizer's inputs have one shape, so the user need give it only once."""
        shapes = options.input_shapes
        if len(shapes) == 1 and not options.wrapper and all(None in spec.shape for spec in self._inputs):
            shapes = [InputShape.named(spec.name, shapes[0]) for spec in self._inputs]
        shapes = shapes or [
            InputShape.named(x.name, [n if isinstance(n, int) else TOKENS for n in x.shape])
            for x in self._inputs
        ]
        dims = options.dimensions
        if any(TOKENS in shape for shape in shapes) and all(each.name != TOKENS for each in dims):
            dims += (Dimension.of(TOKENS, range(1, self._model.most_tokens + 1)),)
        return {"input_shapes": shapes, "dims": dims}

    def _gives_a_score_for_each_label(self) -> bool:
        if self.options.only_outputs and "logits" not in self.options.only_outputs:
            return False
        with explaining_errors(f"{self._path} cannot be run"):
            logits = self._model.try_out().get("logits")
        return logits is not None and len(self._model.labels) == logits.shape[1 if logits.ndim == 4 else -1]
