"""A PyTorch detector, with outputs of a fixed size. The network is captured alone, and its ONNX is then ended
with nodes that do what the modules here do."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from qship import BadInputError
from qship.arrays import Array
from qship.formats.detections import (
    BOXES,
    CLASSES,
    PROBED_COUNTS,
    SCORES,
    Detections,
    after_head,
    after_own_nms,
)
from qship.loading.network import Network
from qship.loading.operands import name_of
from qship.loading.outputs import named_outputs
from qship.settings.detecting import DetectionOptions

_SELECTING = ("nonzero", "argwhere", "where")  # With one operand, these give the places where it holds.


class Detector(Network):
    def __init__(self, module: nn.Module, captured: Network, detections: Detections) -> None:
        super().__init__(
            module, captured.arch, captured.signature.inputs, captured.code, captured.input_ranges
        )
        self.captured, self.detections, self.takes_batches = captured, detections, False


def as_detector(load: Callable[[], Network], options: DetectionOptions) -> Network:
    """Gives the network as it is loaded, unless it has NMS or is to get one."""
    if options.nms:
        network = load()
        picture = network.signature.inputs[0].unit_shape
        found = after_head(network.call(network.example), picture, options, network.arch)
        return Detector(_Suppressing(network.module, found), network, found)
    if not hasattr(torch.ops.torchvision, "nms"):
        return load()
    # Simple inputs seldom hold an object, so a detector may end before its NMS, or give empty outputs.
    watch, failure = _Finding(None), None
    try:
        with watch:
            plain = load()
    except BadInputError as error:
        failure = error
    if watch.selects:
        forcing = _Finding(options.max_detections + 1)
        with contextlib.suppress(BadInputError), forcing:
            forced: Network | None = None
            forced = load()
        if forced and forcing.suppressions:
            return _with_own_nms(forced, options.max_detections)
    if failure:
        raise failure
    return plain


def _with_own_nms(forced: Network, most: int) -> Network:
    module, inputs, names = forced.module, forced.signature.inputs, [x.name for x in forced.signature.outputs]

    def shapes(count: int) -> list[tuple[int, ...]]:
        with forced.code.running(f"running {forced.arch}"), torch.no_grad():
            result = _AlwaysFinding(module, count)(*map(torch.tensor, forced.example))
        return [tuple(x.shape) for x in named_outputs(result).values()]

    captured = Network(
        _AlwaysFinding(module, most + 1), forced.arch, inputs, forced.code, forced.input_ranges
    )
    for more, fewer in PROBED_COUNTS:
        if found := after_own_nms(names, shapes(more), shapes(fewer), most, forced.arch):
            return Detector(_Padding(module, found, captured), captured, found)
    network = Network(module, forced.arch, inputs, forced.code, forced.input_ranges)  # It pads them itself.
    network.captured = captured
    return network


class _Suppressing(nn.Module):
    def __init__(self, network: nn.Module, detections: Detections) -> None:
        super().__init__()
        self.qship_inner, self.detections, self.training = network, detections, False

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        head, most = self.detections.head, self.detections.most
        assert head
        rows = list(named_outputs(self.qship_inner(*inputs)).values())[head.output][0]
        rows = rows.T if head.anchor_axis == 2 else rows
        scores, classes = rows[:, head.first_score :].max(1)
        scores = scores * rows[:, 4] if head.layout == "v5" else scores
        boxes = torch.cat([rows[:, :2] - rows[:, 2:4] * 0.5, rows[:, :2] + rows[:, 2:4] * 0.5], 1)
        # As in the file, the classes are moved apart, since that rounds the boxes.
        is_candidate = scores > head.score_threshold
        apart = boxes + classes[:, None] * (torch.where(is_candidate[:, None], boxes.abs(), 0.0).max() * 2)
        order = np.argsort(-scores.numpy(force=True), kind="stable")
        order = order[is_candidate.numpy(force=True)[order]]
        kept = torch.from_numpy(_greedy(apart.numpy(force=True), order, head.iou_threshold, most))
        results = {BOXES: boxes, SCORES: scores, CLASSES: classes.int()}
        padded = {name: _padded(x[kept][None], 1, most) for name, x in results.items()}
        return padded | {self.detections.count: torch.tensor([len(kept)], dtype=torch.int32)}


@np.errstate(all="ignore")
def _greedy(boxes: Array, order: Array, overlap: float, most: int) -> Array:
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, kept = (high - low).prod(1), list[int]()
    while len(order) and len(kept) < most:
        best, order = order[0], order[1:]
        shared = (np.minimum(high[best], high[order]) - np.maximum(low[best], low[order])).clip(0).prod(1)
        order = order[~(shared / (areas[best] + areas[order] - shared) > overlap)]
        kept.append(best)
    return np.array(kept, np.int64)


def _padded(rows: Tensor, axis: int, most: int) -> Tensor:
    kept = rows.narrow(axis, 0, min(most, rows.shape[axis]))
    missing = [most - size if at == axis else size for at, size in enumerate(kept.shape)]
    return torch.cat([kept, kept.new_zeros(missing)], axis)


class _Padding(nn.Module):
    def __init__(self, network: nn.Module, detections: Detections, captured: Network) -> None:
        super().__init__()
        self.qship_inner, self.detections, self.training = network, detections, False
        self._specs, self._outputs_in = captured.signature.outputs, captured.outputs_in

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        axes, most, outputs, count = self.detections.axes, self.detections.most, {}, 0
        for spec, x in zip(self._specs, self._outputs_in(self.qship_inner(*inputs)).values(), strict=True):
            if (axis := axes.get(spec.name)) is not None:
                if not x.numel():  # An early return may give nothing in any shape and type.
                    shape = [0 if at == axis else size for at, size in enumerate(spec.unit_shape)]
                    x = torch.zeros(shape, dtype=getattr(torch, spec.dtype))
                x, count = _padded(x, axis, most), min(most, x.shape[axis])
            outputs[spec.name] = x
        return outputs | {self.detections.count: torch.tensor([count], dtype=torch.int32)}


class _AlwaysFinding(nn.Module):
    """The path to trace is the one with many objects, which must then serve for none too."""

    def __init__(self, network: nn.Module, count: int) -> None:
        super().__init__()
        self.qship_inner, self.count, self.training = network, count, False

    def forward(self, *inputs: Tensor) -> Any:
        with _Finding(self.count):
            return self.qship_inner(*inputs)


class _Finding(TorchFunctionMode):
    """Every mask that selects holds everywhere, and NMS keeps `count`. Without a count it only watches."""

    def __init__(self, count: int | None) -> None:
        super().__init__()
        self._count, self.selects, self.suppressions = count, False, 0
        self._patches = contextlib.ExitStack()

    def __enter__(self) -> Any:
        if self._count is not None:
            self._patches.enter_context(_one_pass_for_all_classes())
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        self._patches.close()
        super().__exit__(*error)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        if name == "nms" and str(func).startswith("torchvision."):
            self.selects = True
            if self._count is not None:
                self.suppressions += 1
                return _suppression(func, self._count + self.suppressions - 1, *args, **kwargs)
        elif name in _SELECTING and len(args) == 1 and not kwargs.keys() - {"as_tuple"}:
            args = (self._mask(args[0]),)
        elif name in ("__getitem__", "masked_select") or (name == "__setitem__" and np.ndim(args[2])):
            parts = args[1] if isinstance(args[1], tuple) else args[1:2]
            parts = tuple(self._mask(x) if getattr(x, "dtype", None) is torch.bool else x for x in parts)
            args = (args[0], parts if isinstance(args[1], tuple) else parts[0], *args[2:])
        return func(*args, **kwargs)

    def _mask(self, mask: Tensor) -> Tensor:
        self.selects = True
        if self._count is None or torch.compiler.is_exporting():
            return mask
        return _Everywhere.apply(mask) if _is_traced() else torch.ones(mask.shape, dtype=mask.dtype)


def _is_traced() -> bool:
    """While the network is surveyed, `torch.jit.is_tracing` only pretends."""
    return torch._C._get_tracing_state() is not None


def _suppression(nms: Any, count: int, boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    # torchvision takes a box whose corners are swapped for empty, and ONNX would put them in order.
    boxes = torch.cat([boxes[:, :2], torch.maximum(boxes[:, :2], boxes[:, 2:])], 1).float()
    if torch.compiler.is_exporting():
        return nms(boxes, scores, iou_threshold)
    if not _is_traced():
        return torch.zeros(count, dtype=torch.int64)
    return _Suppression.apply(boxes[None], scores.float()[None, None], float(iou_threshold), count)[:, 2]


class _Everywhere(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, mask: Tensor) -> Tensor:
        return torch.ones_like(mask)

    @staticmethod
    def symbolic(graph: Any, mask: Any) -> Any:
        return graph.op("Identity", mask)


class _Suppression(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor, overlap: float, count: int) -> Tensor:
        return torch.zeros(count, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, overlap: float, count: int) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([x])) for x in (2**31 - 1, overlap))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


@contextlib.contextmanager
def _one_pass_for_all_classes() -> Iterator[None]:
    """`batched_nms` loops over the classes that occur, or runs as TorchScript, where no mode sees it."""

    def moved_apart(boxes: Tensor, scores: Tensor, classes: Tensor, iou_threshold: float) -> Tensor:
        offsets = classes.to(boxes) * (boxes.max() + 1)
        return torch.ops.torchvision.nms(boxes + offsets[:, None], scores, iou_threshold)

    if boxes := sys.modules.get("torchvision.ops.boxes"):
        from unittest import mock

        with mock.patch.multiple(
            boxes, _batched_nms_vanilla=moved_apart, _batched_nms_coordinate_trick=moved_apart
        ):
            yield
    else:
        yield
