"""Watching a PyTorch network as it runs: for its edges, and for how much rounding moves its answer."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from qship.loading.operands import NUMPY_NAMES, tensors_in
from qship.loading.thresholds import numbers_in_reach
from verify.traits import DYNAMIC_CALLS, FEW_CONSTANTS, Traits


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COMPARING = _words(
    "gt ge lt le eq ne greater greater_equal less less_equal not_equal isclose isin bucketize clamp clip "
    "clamp_min clamp_max maximum minimum max min hardtanh threshold hardshrink softshrink"
)
_RECURRENT = _words("lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
_READING = _words("bool is_nonzero contains equal allclose item")
# These round nothing, so every runtime must agree on them, even at an edge.
_EXACT = _COMPARING | _words(
    "clone to float type type_as contiguous reshape flatten cat stack pad flip roll repeat getitem gather "
    "index_select embedding where masked_fill abs neg sign relu amax amin floor ceil round trunc remainder "
    "fmod mod floordiv floor_divide max_pool1d max_pool2d max_pool3d tensor as_tensor full full_like arange"
)
# These divide by a count, which rounds whole numbers too.
_AVERAGING = ("mean", "norm", "std", "var", "avg_pool")
# Runtimes compute these near 0 as a difference of values near 1.
_CANCELLING = _words("log log2 log10 log_softmax elu selu celu")
_AFFINE = ("add", "sub", "mul", "div")
_SORTING = ("topk", "sort", "argsort")
_FLUSHED = 1e-36  # Runtimes make zero of what is not far below this, so such values tie too.


def op_name(func: Any) -> str:
    return getattr(func, "__name__", "op").split(".")[0].strip("_")


class TraitFinder(TorchFunctionMode):
    def __init__(self, inputs: list[Tensor], sizes_vary: bool) -> None:
        super().__init__()
        self._sizes_vary = sizes_vary
        self._varying = WeakIdKeyDictionary()
        self._varying.update((tensor, True) for tensor in inputs)
        self._affine = WeakIdKeyDictionary()
        self._affine.update((x, (place, torch.zeros(()), torch.ones(()))) for place, x in enumerate(inputs))
        self.traits = Traits()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), op_name(func)
        operands = [*args, *(kwargs or {}).values()]
        self.traits.sorts |= name in _SORTING
        self.traits.is_dynamic |= name in DYNAMIC_CALLS
        self.traits.may_have_scales |= "quant" in name
        if not any(tensor in self._varying for tensor in tensors_in(operands)):
            return result
        self._varying.update((tensor, True) for tensor in tensors_in(result))
        if self._sizes_vary and (name in ("size", "len", "numel") or isinstance(result, torch.Size)):
            self._note_size_edges()
        self.traits.reads_values |= name in _READING
        self.traits.is_recurrent |= name in _RECURRENT
        if (
            name in _AFFINE
            and len(args) == len(operands) == 2
            and isinstance(args[0], Tensor)
            and args[0] in self._affine
        ):
            if all(x not in self._varying for x in tensors_in(operands[1])) and result.shape == args[0].shape:
                place, *images = self._affine[args[0]]
                images = [getattr(torch, name)(image, operands[1]) for image in images]
                self._affine[result] = place, *images
                self.traits.normalised[place] = images[0].double().numpy(), images[1].double().numpy()
        elif name in _COMPARING:
            for x in operands:
                if isinstance(x, Tensor) and x not in self._varying and x.numel() <= FEW_CONSTANTS:
                    self.traits.edges += x.double().flatten().tolist()
                elif type(x) in (int, float) and name not in ("max", "min"):  # There it is an axis.
                    self.traits.edges.append(float(x))
        elif name == "embedding":
            self.traits.tables.append(len(args[1]))
        elif name == "one_hot":
            self.traits.tables.append(result.shape[-1])
        elif name == "getitem" and args[0] not in self._varying:
            self.traits.tables.append(len(args[0]))
        return result

    def _note_size_edges(self) -> None:
        """Python may branch on a size, and a trace keeps only the side that it took."""
        frame = sys._getframe(2)
        while frame.f_back and frame.f_code.co_name in ("handle_torch_function", "__len__"):
            frame = frame.f_back
        if not frame.f_code.co_filename.startswith(str(Path(torch.__file__).parent)):
            self.traits.reads_sizes = True
            self.traits.size_edges += [x for x in numbers_in_reach(frame) if x not in self.traits.size_edges]


class FirstAmongEquals(TorchFunctionMode):
    """PyTorch leaves the order of equal values open. This picks the one that ONNX and TFLite lay down."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op_name(func), kwargs or {}
        if name not in _SORTING or "out" in kwargs:
            return func(*args, **kwargs)
        kwargs = {NUMPY_NAMES.get(key, key): value for key, value in kwargs.items()}
        if name == "topk":
            return _stable_topk(*args, **kwargs)
        return _stable(getattr(torch, name), *args, **kwargs)


def _stable(sort: Any, input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return sort(input, dim=dim, descending=descending, stable=True)


def _stable_topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    values, indices = (x.narrow(dim, 0, k) for x in _stable(torch.sort, input, dim, largest))
    return torch.return_types.topk((values, indices))


class _Float64(TorchFunctionMode):
    """Widens casts, and the tensors that a network holds outside its parameters and buffers."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        written = int(
            name == "__setitem__" or name.startswith("__i") or name.endswith("_") != name.endswith("__")
        )
        args = (*args[:written], *map(_widened, args[written:]))
        return (Tensor.double if name == "float" else func)(*args, **_widened(kwargs or {}))


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    if type(value) is dict:
        return {key: _widened(item) for key, item in value.items()}
    if isinstance(value, Tensor) and value.dtype == torch.float32:
        return value.double()
    return torch.float64 if value is torch.float32 else value


@contextmanager
def in_float64(module: nn.Module) -> Iterator[None]:
    held = [(x, x.data) for x in (*module.parameters(), *module.buffers()) if x.dtype == torch.float32]
    usual = torch.get_default_dtype()
    try:
        for tensor, data in held:
            tensor.data = data.double()
        torch.set_default_dtype(torch.float64)
        with _Float64():
            yield
    finally:
        torch.set_default_dtype(usual)
        for tensor, data in held:
            tensor.data = data


class Jitter(TorchFunctionMode):
    """Moves what each op reads and gives by a few units of rounding, as another runtime's sums would."""

    def __init__(self, amount: float, seed: int, ranks_scores: bool = False) -> None:
        """A score that has reached 1 in one runtime may lack a bit in another, and so rank lower."""
        super().__init__()
        self._inexact = (*_AVERAGING, "sigmoid", "softmax") if ranks_scores else _AVERAGING
        self._amount, self._generator = amount, torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op_name(func), kwargs or {}
        if name in _SORTING and args:
            return self._with_ties_broken(func, args, kwargs)
        result = func(*args, **kwargs)
        made = [x for x in tensors_in(result) if x.dtype == torch.float32 or x.is_complex()]
        read = {x.untyped_storage().data_ptr() for x in tensors_in(args)}
        if name in _EXACT or not made or any(x.untyped_storage().data_ptr() in read for x in made):
            return result  # Views and writes in place keep their aliases.
        every = any(word in name for word in self._inexact)
        result = func(*self._moved(args, every), **{key: self._moved(x, every) for key, x in kwargs.items()})
        if name in _CANCELLING:
            result = result + self._amount / 2 * self._noise(result) * (result != 0)
        return self._moved(result, every)

    def _moved(self, value: Any, every: bool) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._moved(item, every) for item in value)
        if not isinstance(value, Tensor) or value.dtype != torch.float32:
            return value
        moved = value * (1 + self._amount * self._noise(value))
        return moved if every else torch.where(value.contiguous().view(torch.int32) & 0xFF == 0, value, moved)

    def _with_ties_broken(self, func: Any, args: Any, kwargs: Any) -> Any:
        """PyTorch leaves the order of equal values open, unless the sort is stable."""
        plain = func(*args, **kwargs)
        if kwargs.get("stable"):
            return plain
        x = args[0].double()
        shaken = func(x + (1e-9 * x.abs() + _FLUSHED) * self._noise(x), *args[1:], **kwargs)
        return shaken if isinstance(plain, Tensor) else type(plain)((plain[0], shaken[1]))

    def _noise(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self._generator)


def in_scripts(mode: TorchFunctionMode) -> Any:
    """TorchScript calls no Python function, so its ops are met one level further down."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class InScripts(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return mode.__torch_function__(func, types, args, kwargs)

    return InScripts()
