"""Tensors that `torch.save` wrote are read where PyTorch is, and with the care that a checkpoint gets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qship import BadInputError
from qship.loading.user_code import UserCode
from qship.processes.workers import Workers
from verify.given import Given, open_given
from verify.readers.lists import GivenList
from verify.source import torch_worker

_MOST_COLUMNS = 4


def given_tensors(path: Path, trusted: bool, seed: int, workers: Workers) -> Given:
    saved = torch_worker(workers).create(_Saved, path, trusted)
    saved.created.result()
    content = saved.start("close").result()
    # A tuple holds the inputs, and perhaps labels. A list holds samples, unless it looks like such a tuple.
    are_arrays = isinstance(content, list) and all(getattr(x, "ndim", 0) for x in content)
    if are_arrays and len(content) <= _MOST_COLUMNS and len({x.ndim for x in content}) > 1:
        content = tuple(content)
    if isinstance(content, list | tuple):
        return GivenList(str(path), content if isinstance(content, list) else [content], seed)
    given = open_given(content, seed)
    given.name = str(path)
    return given


class _Saved:
    def __init__(self, path: Path, trusted: bool) -> None:
        from qship.loading.reading import read_checkpoint

        self._content = _as_arrays(read_checkpoint(path, UserCode([], beside=path), trusted), path)

    def close(self) -> Any:
        return self._content


def _as_arrays(value: Any, path: Path) -> Any:
    import torch

    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, Mapping):
        return {key: _as_arrays(item, path) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_as_arrays(item, path) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, torch.utils.data.TensorDataset):
        return _as_arrays(value.tensors, path)
    if isinstance(value, int | float | str):
        return value
    raise BadInputError(
        f"{path} holds something other than tensors.", "Save a tensor, or a tuple, list or dict of tensors."
    )
