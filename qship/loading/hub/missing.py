"""A weight that a model's files lack may serve only training, or only an output that is dropped."""

from collections.abc import Sequence
from pathlib import Path

import torch

from qship import BadInputError
from qship.loading.hub.model import HubModel


@torch.no_grad()
def require_needed_weights(model: HubModel, path: Path, wanted: Sequence[str]) -> None:
    missing = {key: x for key, x in model.missing.items() if not key.endswith("num_batches_tracked")}
    if not missing:
        return
    remedy = "Train and save that head, or name the class that was saved with --arch."
    # NaN shows which outputs depend on them. One run does not reach every expert of a mixture.
    if all(weight.is_floating_point() and "expert" not in key for key, weight in missing.items()):
        for weight in missing.values():
            weight.fill_(torch.nan)
        outputs = model.try_out()
        spared = [name for name, value in outputs.items() if not value.isnan().any()]
        for weight in missing.values():
            weight.zero_()
        if set(wanted or outputs) <= set(spared):
            return
        if spared:
            remedy = f"Keep what does not need them, with --only-outputs {','.join(spared)}."
    raise BadInputError(
        f"{path} lacks weights that {type(model.network).__name__} needs ({', '.join(list(missing)[:4])}), "
        "so they would be exported as random numbers.",
        remedy,
    )
