"""A plugin that runs the CUDA tests with no GPU: `pytest -p tests.pretend_gpu -m cuda`.

Every tensor is computed on the CPU. Those that would be on the GPU are remembered by their storage, say so when they
are asked, and may not meet the others. It shows mistakes of placement, and counts the operations that would be
launched and the waits for the host. It says nothing of kernels or of speed.
"""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
FREE_BYTES = 2**33
_on_gpu = weakref.WeakSet()  # of storages
_CpuGenerator, _Autocast = torch.Generator, torch.autocast
_WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "bincount", "is_nonzero"}
counts = Counter()  # of "operations" and of "waits"


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        return tensor.untyped_storage() if tensor.layout == torch.strided else None


def is_on_gpu(tensor):
    return (storage := _storage(tensor)) is not None and storage in _on_gpu


def _place(tensor, on_gpu):
    if (storage := _storage(tensor)) is not None:
        (_on_gpu.add if on_gpu else _on_gpu.discard)(storage)
    return tensor


def _tensors(*things):
    return [leaf for leaf in tree_leaves(things) if isinstance(leaf, torch.Tensor)]


def _names_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class Generator(_CpuGenerator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.is_for_gpu = _names_cuda(device)


class Autocast(_Autocast):
    def __init__(self, device_type, *rest, **options):
        super().__init__("cpu", *rest, **options)


class Kernels(TorchDispatchMode):
    """A result is where its inputs are. Scalars, indices and copies may cross, as they do under CUDA."""

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        name = kernel.__name__.partition(".")[0]
        in_backward = torch._C._current_graph_task_id() >= 0  # there, formulas make their own tensors out of sight
        given = _tensors(args, kwargs)
        if not any(map(is_on_gpu, given)) or (name == "copy_" and not in_backward):
            return kernel(*args, **kwargs or {})
        counts["operations"] += not kernel.is_view
        counts["waits"] += name in _WAITING
        if name.strip("_").startswith("index") and isinstance(args[1], list | tuple):
            counts["waits"] += any(index.dtype == torch.bool for index in _tensors(args[1]))
            given = _tensors(args[0], args[2:])
        elif "embedding_bag" in name:  # it makes its own offsets
            given = given[:2]
        elif name == "scatter_":  # one_hot makes its own zeros
            given = given[1:]
        with torch._C.DisableTorchFunction():
            if not in_backward and any(tensor.ndim and not is_on_gpu(tensor) for tensor in given):
                raise RuntimeError(f"{kernel} was given tensors on the GPU and on the CPU")
            result = kernel(*args, **kwargs or {})
        for tensor in _tensors(result):
            _place(tensor, True)
        return result


class Calls(TorchFunctionMode):
    """What Python code sees: the device of a tensor, moves between devices, and tensors made on one."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        first_on_gpu = bool(args) and isinstance(args[0], torch.Tensor) and is_on_gpu(args[0])
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, function, args, kwargs)
        if name == "__get__" and first_on_gpu:
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if (asked := getattr(function.__self__, "__name__", "")) in answers:
                return answers[asked]
        if name in ("numpy", "__array__") and first_on_gpu:
            raise TypeError("NumPy cannot read a tensor on the GPU")
        is_made_there = name != "_parse_to" and _names_cuda(kwargs.get("device"))
        counts["waits"] += (name == "tolist" and first_on_gpu) or (name in ("tensor", "as_tensor") and is_made_there)
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "is_for_gpu", False) != (is_made_there or first_on_gpu):
            raise RuntimeError("The generator is for another device")
        if is_made_there:
            kwargs["device"] = "cpu"
        result = function(*args, **kwargs)
        if is_made_there and isinstance(result, torch.Tensor):
            return _place(result.clone() if name == "as_tensor" else result, True)
        return _place(result, True) if name == "__deepcopy__" and first_on_gpu else result

    def _moved(self, name, function, args, kwargs):
        tensor, *options = args
        to_gpu = name == "cuda" if name != "to" else is_on_gpu(tensor)
        for option in (*options, *kwargs.values()):
            if isinstance(option, torch.Tensor | str | torch.device):
                to_gpu = is_on_gpu(option) if isinstance(option, torch.Tensor) else _names_cuda(option)
        counts["waits"] += to_gpu != is_on_gpu(tensor)
        result = tensor
        if name == "to":
            on_cpu = {key: "cpu" if _names_cuda(value) else value for key, value in kwargs.items()}
            result = function(tensor, *("cpu" if _names_cuda(option) else option for option in options), **on_cpu)
        return result if to_gpu == is_on_gpu(tensor) else _place(result.clone(), to_gpu)


@contextmanager
def pretending():
    with Kernels(), Calls():
        yield


def pytest_configure():
    import opacus  # noqa: F401  # it and the compiler look for a GPU as they load
    import torch._dynamo

    cuda, fork_rng, run = torch.cuda, torch.random.fork_rng, threading.Thread.run
    cuda.is_available = lambda: True
    cuda.device_count = lambda: 1
    cuda.mem_get_info = lambda device=None: (FREE_BYTES, FREE_BYTES)
    cuda.is_bf16_supported = lambda **_: True
    cuda.is_current_stream_capturing = lambda: False
    cuda.manual_seed = lambda seed: None
    cuda.device = type("device", (nullcontext,), {})
    torch.nn.RNNBase.flatten_parameters = lambda self: None
    cuda.set_device = lambda device: None
    torch.Generator, torch.autocast = Generator, Autocast
    torch.random.fork_rng = lambda devices=(): fork_rng(devices=[])
    for check in ("_accelerator_graph_capture_health_check", "_cuda_graph_capture_health_check"):
        setattr(torch.optim.Optimizer, check, lambda self: None)
    threading.Thread.run = lambda self: pretending()(run)(self)


@pytest.fixture(autouse=True)
def _pretend():
    with pretending():
        yield
