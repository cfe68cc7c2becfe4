"""A CUDA card for machines that have none.

Its tensors have CUDA's dispatch keys, so CUDA's own autocast rules apply to them, and they refuse to mix with CPU
tensors or to become NumPy arrays. Unlike PyTorch's `FakeTensor` they hold values, which CPU kernels compute, so a
whole run can take place on them. Autograd's engine needs a real driver, so gradients are small random numbers.
"""

import gc

import pytest
import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mindcine.core.tensors import processes

CUDA, aten = torch.device("cuda", 0), torch.ops.aten
_TAKE_CPU_INDICES = {
    aten.index.Tensor,
    aten.index_put_.default,
    aten.index_put.default,
    aten._index_put_impl_.default,
}


class CudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, requires_grad=None):
        if requires_grad is not None:  # accelerate makes a weight by calling the class of the old one.
            return torch.nn.Parameter(values, requires_grad)
        return cls._make_subclass(cls, values, dispatch_device=True, device_for_backend_keys=CUDA)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return CUDA if function is torch.ops.prim.device.default else _call(function, args, kwargs or {})

    def values_on_cpu(self):
        with no_dispatch():
            place = self.untyped_storage(), self.storage_offset(), self.shape, self.stride()
            return torch.empty(0, dtype=self.dtype).set_(*place)

    def tolist(self):
        return self.values_on_cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        return self.values_on_cpu().numpy().copy()

    def __repr__(self):
        return f"CudaTensor({self.values_on_cpu()})"


def _call(function, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_card, target = any(isinstance(tensor, CudaTensor) for tensor in tensors), kwargs.get("device")
    if not on_card and (target is None or target.type != "cuda"):
        return function(*args, **kwargs)
    # As on a real card, a CPU tensor may be a single number, an index, or one side of a copy.
    mixed = [tensor for tensor in tensors if not isinstance(tensor, CudaTensor) and tensor.dim()]
    if function in _TAKE_CPU_INDICES and isinstance(args[0], CudaTensor):
        mixed = [tensor for tensor in mixed if not any(tensor is index for index in args[1])]
    if on_card and mixed and function is not aten.copy_.default:
        raise RuntimeError(f"{function} expected all tensors on one device, and found cuda:0 and cpu")
    if kwargs.get("generator") is not None and (target is None or target.type == "cuda"):
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")

    originals = {}

    def unwrap(tensor):
        values = tensor.values_on_cpu()
        originals[id(values)] = tensor, values
        return values

    def wrap(values):
        if id(values) not in originals:
            stays = target is not None and target.type != "cuda"
            return values if stays or any(values is tensor for tensor in tensors) else CudaTensor(values)
        tensor = originals[id(values)][0]
        if (tensor.shape, tensor.stride()) != (values.shape, values.stride()):
            with no_dispatch():
                tensor.data = CudaTensor(values)
        return tensor

    args, kwargs = tree_map_only(CudaTensor, unwrap, (args, kwargs))
    if target is not None and target.type == "cuda":
        kwargs["device"] = torch.device("cpu")
    return tree_map_only(torch.Tensor, wrap, function(*args, **kwargs))


class _Card(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return CudaTensor.__torch_dispatch__(function, types, args, kwargs)


def _backward(loss, *_, **__):
    nodes, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                node.variable.grad = 1e-3 * torch.randn_like(node.variable)


def _grad(outputs, inputs, *_, **__):
    return tuple(1e-3 * torch.randn_like(tensor) for tensor in tree_leaves(inputs))


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, **options):
    """PyTorch would ask the driver which kernel to use."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype)
    if torch.is_autocast_enabled("cuda"):
        query, key, value = (part.to(torch.get_autocast_dtype("cuda")) for part in (query, key, value))
    with torch.autocast("cuda", enabled=False):
        arguments = query, key, value, attn_mask, dropout_p, is_causal
        return aten._scaled_dot_product_attention_math(*arguments, scale=scale, **options)[0]


def bytes_on_card():
    """What live tensors hold there."""
    storages = (item.untyped_storage() for item in gc.get_objects() if type(item) is CudaTensor)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def plug_in():
    """Make the card this process's device, for good."""
    state, patch = processes(), pytest.MonkeyPatch()
    state.device = CUDA
    answers = dict(
        is_available=True, is_bf16_supported=True, is_current_stream_capturing=False, current_device=0
    )
    for name in ("_lazy_init", "synchronize", "empty_cache", "set_rng_state", *answers):
        patch.setattr(torch.cuda, name, lambda *_, name=name, **__: answers.get(name))
    patch.setattr(torch.cuda, "get_rng_state", lambda *_: torch.get_rng_state())
    patch.setattr(torch.nn.functional, "scaled_dot_product_attention", _attention)
    patch.setattr(torch.Tensor, "backward", _backward)
    patch.setattr(torch.autograd, "grad", _grad)
    torch.backends.cudnn.enabled = False
    torch.backends.mha.set_fastpath_enabled(False)
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    _Card().__enter__()
