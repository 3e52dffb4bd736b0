"""The device, and the processes that `torchrun` started. A lone process is a world of one."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from qship import BadInputError, NotInstalledError, QshipError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader evaluates, prints and writes files."""
        return self.rank == 0

    def sharing_gradients(self, network: nn.Module) -> nn.Module:
        if self.count == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, broadcast_buffers=False)

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, in rank order. All ranks must call this together."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, _on_cpu(value))
        return values

    def from_leader(self, work: Callable[[], T]) -> T:
        """The leader does `work`, and every rank gets its result or its error."""
        if self.count == 1:
            return work()
        outcome: Any = None
        if self.leads:
            try:
                outcome = work()
            except QshipError as error:
                outcome = error
        if isinstance(outcome := self.gather(outcome)[0], QshipError):
            raise outcome
        return outcome

    def mean(self, value: float) -> float:
        return sum(self.gather(value)) / self.count


def _on_cpu(value: Any) -> Any:
    """A tensor would arrive on its sender's GPU, which the receiver should never touch."""
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_on_cpu(item) for item in value]
    return value.cpu() if isinstance(value, torch.Tensor) else value


@contextmanager
def joined_ranks(device_name: str) -> Iterator[Ranks]:
    count = int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1
    device = _device(device_name, count)
    if count == 1:
        yield Ranks(device)
        return
    # Gloo takes CUDA tensors too, and is all that PyTorch has on Windows.
    distributed.init_process_group(
        "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    )
    try:
        yield Ranks(device, distributed.get_rank(), count)
    finally:
        distributed.destroy_process_group()


def _device(name: str, processes: int) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise BadInputError(f"There is no device {name!r}.", "Give cpu, cuda or cuda:N.")
    if not torch.cuda.is_available():
        cause, remedy = "this PyTorch has no CUDA support", "Install a CUDA build of torch"
        if torch.backends.cuda.is_built():
            cause, remedy = "PyTorch finds no CUDA GPU", "Check the driver"
        raise NotInstalledError(f"--device {name}: {cause}.", f"{remedy}, or use --device cpu.")
    if match[1] and processes > 1:
        raise BadInputError(
            f"{processes} processes cannot share {name}.", "Give --device cuda: each takes one."
        )
    index = int(match[1] or os.environ.get("LOCAL_RANK", "0"))
    if index >= (found := torch.cuda.device_count()):
        raise BadInputError(
            f"There is no cuda:{index}: PyTorch finds {found} GPUs.", "Ask for fewer or another."
        )
    torch.cuda.set_device(index)
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda", index)
