"""A sentence-transformers model is a transformer, with the pooling and the layers that follow it."""

from pathlib import Path
from typing import Any

from sentence_transformers import SentenceTransformer
from torch import Tensor

from qship import BadInputError
from qship.loading.hub.from_transformers import LOADING, from_pretrained, text_inputs
from qship.loading.hub.model import HubModel
from qship.settings.reading import ModelOptions


def load(folder: Path, name: Path, options: ModelOptions) -> HubModel:
    trusted = options.trust_remote_code
    network: Any = SentenceTransformer(
        str(folder), device="cpu", trust_remote_code=trusted, model_kwargs=dict(LOADING)
    )
    if not (transformer := network.transformers_model) or transformer.main_input_name != "input_ids":
        raise BadInputError(
            f"{name} does not begin with a text transformer.",
            "Build it in a function, and give that as --arch.",
        )
    # This library does not say which weights it made up.
    _, missing = from_pretrained(type(transformer), Path(transformer.name_or_path), trusted)
    model = HubModel(
        network, _call, missing={key: transformer.get_parameter_or_buffer(key) for key in missing}
    )
    model.take_text(network.tokenizer, text_inputs(network.tokenizer, transformer), network.max_seq_length)
    return model


def _call(network: Any, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    embedding = network(inputs)["sentence_embedding"]
    return {"sentence_embedding": embedding[:, : network.truncate_dim] if network.truncate_dim else embedding}
