"""timm's config gives the input size, the normalisation and the classes."""

from pathlib import Path
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config
from torch import Tensor

from qship import BadInputError
from qship.formats.signature import TensorSpec
from qship.loading.hub.model import HubModel
from qship.settings.reading import ModelOptions


def load(folder: Path, name: Path, options: ModelOptions) -> HubModel:
    if options.arch or options.key:
        raise BadInputError(f"{name} is one whole timm network.", "Leave out --arch and --key.")
    network: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, exportable=True)
    data = resolve_model_data_config(network)
    return HubModel(
        network,
        _call,
        [TensorSpec("pixel_values", (1, *data["input_size"]), "float32")],
        pixel_mean=tuple(data["mean"]),
        pixel_std=tuple(data["std"]),
        labels=_labels(network),
    )


def _call(network: Any, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {"logits" if network.num_classes else "features": network(inputs["pixel_values"])}


def _labels(network: Any) -> tuple[str, ...]:
    if names := network.pretrained_cfg.get("label_names"):
        return tuple(map(str, names))
    if subset := infer_imagenet_subset(network):
        return tuple(map(ImageNetInfo(subset).index_to_description, range(network.num_classes)))
    return ()
