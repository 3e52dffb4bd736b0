"""This reads checkpoints from before PyTorch 1.6, which torch 2.16 no longer does with `weights_only`.

It is five pickles in a row (a magic number, a version, system details, the content and a list of
storage keys), and then each storage as its length and its bytes. The pickles go through PyTorch's own
restricted unpickler, so nothing in them runs.
"""

import os
from typing import Any, BinaryIO

import torch

# The pickle of PyTorch's magic number comes after the two bytes that give the pickle protocol.
MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def read_pre_zip(file: BinaryIO) -> object:
    from torch._weights_only_unpickler import Unpickler  # It is private, so only such files rely on it.

    file_size = os.fstat(file.fileno()).st_size
    storages: dict[str, torch.Tensor] = {}
    claimed = 0

    def storage_for(identifier: tuple[Any, ...]) -> Any:
        nonlocal claimed
        _, kind, key, _device, length, view = identifier
        if key not in storages:
            claimed += length * kind.dtype.itemsize
            if view is not None or claimed > file_size:
                raise ValueError("its tensors are not all in it")
            storages[key] = torch.zeros(length, dtype=kind.dtype)
        return torch.TypedStorage(
            wrap_storage=storages[key].untyped_storage(), dtype=kind.dtype, _internal=True
        )

    def next_pickle() -> Any:
        unpickler: Any = Unpickler(file, encoding="utf-8")
        unpickler.persistent_load = storage_for
        return unpickler.load()

    *_, content, keys = (next_pickle() for _ in range(5))
    if sorted(keys) != sorted(storages):
        raise ValueError("its list of tensors is wrong")
    for key in keys:
        length, raw = int.from_bytes(file.read(8), "little"), storages[key].view(torch.uint8).numpy()
        if length != len(storages[key]) or file.readinto(raw.data) != len(raw):  # type: ignore[attr-defined]
            raise ValueError("it ends within a tensor")
    return content
