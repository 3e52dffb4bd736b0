"""A file records the settings that made it differ from its model, so checking it needs none of them again."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qship.formats.contract import Contract
from qship.formats.kinds import file_kind
from qship.formats.model_file import ModelFile
from qship.settings.judging import CheckSettings
from verify.detectors import with_recorded_detections
from verify.source import Model


def as_exported(model: Model, settings: CheckSettings, files: Sequence[ModelFile]) -> CheckSettings:
    """What the user leaves unsaid is as the files record it. Where they differ in that, nothing is taken."""
    settings, contracts = with_recorded_detections(settings, files), [file.contract for file in files]
    pins, kept = _common(contracts)
    if (pins or kept) and isinstance(model, Path) and file_kind(model) != "checkpoint":
        source = ModelFile.read(model).signature  # It may have been exported with those very settings.
        pins = {name: value for name, value in pins.items() if name in [x.name for x in source.inputs]}
        if kept == tuple(x.name for x in source.outputs):
            kept = ()
    return replace(settings, pin=pins | settings.pinned, only_outputs=settings.only_outputs or kept)


def _common(contracts: list[Contract]) -> tuple[dict[str, object], tuple[str, ...]]:
    if len({(each.pins, each.only_outputs) for each in contracts}) != 1:
        return {}, ()
    return {name: json.loads(value) for name, value in contracts[0].pins}, contracts[0].only_outputs
