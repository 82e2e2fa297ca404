"""Every private name of torch and Triton that the package uses. No other module may have one.

`tests/runtime/test_internals.py` tests what is assumed of each, so run it first on a new version.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Any, Callable

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch.utils import enable_single_level_autograd_function
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.nn.modules import module as _modules
from torch.utils._contextlib import context_decorator
from torch.utils._python_dispatch import _disable_current_modes

_C: Any = torch._C

# Modes of the calling thread. Some have a public wrapper, which would add a Python call each time.

is_deterministic = _C._get_deterministic_algorithms
in_func_transform = _C._are_functorch_transforms_active
dispatch_modes = _C._len_torch_dispatch_stack
without_dispatch_modes = _disable_current_modes
tangents_are_enabled = _C._is_fwd_grad_enabled
enabling_tangents = forward_ad._set_fwd_grad_enabled


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def in_pre_dispatch_mode() -> bool:
    """Whether a mode like `make_fx(pre_dispatch=True)` is on, which `dispatch_modes` misses."""
    return _C._dispatch_tls_is_dispatch_key_included(_C.DispatchKey.PreDispatch)


def is_observed() -> bool:
    """Whether a mode, a transform or a tracer other than Dynamo must see each operator."""
    has_mode = dispatch_modes() or in_pre_dispatch_mode()
    return has_mode or in_func_transform() or torch.jit.is_tracing()


def constant_to_dynamo(function: Callable[[], bool]) -> Callable[[], bool]:
    """Do what `torch.compiler.assume_constant_result` does, without its slow import of Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_to_dynamo
def is_exporting() -> bool:
    """Dynamo must call this, not trace it: in torch 2.11 it traces torch's function as True."""
    return torch.compiler.is_exporting()


# Tensors and devices. A build of torch for the CPU has no current GPU.

current_gpu: Any = getattr(_C, "_cuda_getDevice", None)
current_stream: Any = getattr(_C, "_cuda_getCurrentRawStream", None)
# Inductor's generated code allocates with these, which take half the time of `new_empty`.
empty_on_gpu = _C._dynamo.guards._empty_strided_cuda
empty_on_cpu = _C._dynamo.guards._empty_strided_cpu
is_alias = _C._is_alias_of
is_func_wrapper = _C._functorch.is_functorch_wrapped_tensor
assert_in_graph = torch._check
assert_on_device = torch._assert_async


def stands_for_plain_tensor(kind: type) -> bool:
    """Whether this subclass is a tracer's tensor, or one that only waits for a collective."""
    # This class is matched by name, since a torch built without `distributed` cannot import it.
    is_awaited = kind.__name__ == "AsyncCollectiveTensor" and kind.__module__.startswith("torch.")
    return kind in (FakeTensor, FunctionalTensor) or is_awaited


def tensor_guard(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Dynamo's test that tensors are like these, whatever their sizes and strides."""
    guards, free = _C._dynamo.guards.TensorGuards, [[None] * x.ndim for x in tensors]
    return guards(*tensors, dynamic_dims_sizes=free, dynamic_dims_strides=free).check


# The dispatcher.

OpOverload = torch._ops.OpOverload
parse_schema = _C.parse_schema
view_as_new = torch.ops.aten._unsafe_view.default
sparse_gather_gradient = torch.ops.aten._gather_sparse_backward.default
index_put = torch.ops.aten._index_put_impl_.default


def key_set(name: str) -> Any:
    return _C.DispatchKeySet(getattr(_C.DispatchKey, name))


def key_bits(of: str | Tensor) -> int:
    """The bits of the dispatch key with this name, or of all the keys that a tensor has."""
    return (key_set(of) if isinstance(of, str) else _C._dispatch_keys(of)).raw_repr()


def is_in_place(operator: OpOverload) -> bool:
    return operator._schema.is_mutable


def parts_of_custom_op(definition: Any) -> tuple[OpOverload, torch.library.Library]:
    return definition._opoverload, definition._lib


def unregister(library: torch.library.Library) -> None:
    library._destroy()


def call_below_autograd(operator: OpOverload, keys: Any, *arguments: Any) -> Any:
    with _C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & _C._after_autograd_keyset, *arguments)


def hide_from_dynamo(code: CodeType) -> None:
    """Dynamo will compile neither a frame of this code nor any that it calls."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))


# Autograd.

SingleLevelFunction = _SingleLevelFunction
allowing_single_level = enable_single_level_autograd_function


def bare_apply(function: Any) -> Callable[..., Any]:
    """A Function's `apply` in C, without the slow Python wrapper that only serves `torch.func`."""
    return super(_SingleLevelFunction, function).apply


# Modules and decorators.


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether calling it runs any hook: its own, or one that is registered for all modules."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _modules._global_forward_hooks
        or _modules._global_forward_pre_hooks
        or _modules._global_backward_hooks
        or _modules._global_backward_pre_hooks
    )


# `torch.no_grad()` decorates functions with this. It enters the context at each generator step.
run_within = context_decorator


# Inductor. It takes seconds to import, so only the functions that need it do.

unchecked_index = torch.ops.aten._unsafe_index.Tensor
unchecked_put = torch.ops.aten._unsafe_index_put.default
masked_put = torch.ops.aten._unsafe_masked_index_put_accumulate.default


def inductor_with_pass(
    ours: Callable[[torch.fx.Graph], None], name: str, mode: Any, options: Any, **others: Any
) -> Callable[..., Any]:
    """Return Inductor as a backend that runs the pass `ours` on the joint graph.

    Any passes of the user's run first. `name` identifies our pass in Inductor's caches.
    """
    from torch._inductor import config
    from torch._inductor.custom_graph_pass import CustomGraphPass

    inductor = torch._TorchCompileInductorWrapper(mode, options, None, **others)
    given: Any = inductor.config.get("joint_custom_post_pass", config.joint_custom_post_pass) or []
    users = given if isinstance(given, (list, tuple)) else [given]

    class Passes(CustomGraphPass):
        def __call__(self, graph: torch.fx.Graph) -> None:
            for each in (*users, ours):
                each(graph)

        def uuid(self) -> Any:
            """The passes' key in the caches. It is None, for no caching, if a user's has none."""
            names = [isinstance(each, CustomGraphPass) and each.uuid() for each in users]
            return (*names, name) if all(names) else None

    inductor.config["joint_custom_post_pass"] = Passes()
    return inductor


def reset_cuda_graphs() -> None:
    """Free the graphs and the memory pools of `mode="reduce-overhead"`."""
    from torch._inductor.cudagraph_trees import reset_cudagraph_trees

    reset_cudagraph_trees()


@contextmanager
def faking_like(x: Any) -> Iterator[None]:
    """In this block, operators give fake tensors that share the symbolic sizes of the fake `x`."""
    with x.fake_mode, enable_python_dispatcher():
        yield


# Triton. The GPU tests have passed on these releases. Any other uses the public `kernel[grid]`.

TESTED_TRITONS = "3.6", "3.7", "3.8", "3.9"

try:
    import triton

    TRITON = ".".join(triton.__version__.split(".")[:2])
except ImportError:
    TRITON = ""

if TRITON in TESTED_TRITONS:
    from triton._C.libtriton import native_specialize_impl
    from triton.backends.compiler import BaseBackend


def verdicts_on(scalars: tuple[Any, ...]) -> Any:
    """What Triton specialises each integer on: its width, being 1, and being a multiple of 16."""
    return native_specialize_impl(BaseBackend, scalars, False, True, True)


def starter_of(compiled: Any) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """Return `(start, header)` for a compiled kernel.

    `start(*grid, stream, *header, *arguments)` launches it, and takes pointers as integers.
    """
    launcher, metadata = compiled.run, (compiled.packed_metadata, None, None, None)  # no hooks
    if TRITON != "3.6" or launcher.global_scratch_size or launcher.profile_scratch_size:
        return launcher, (compiled.function, *metadata)
    modes, scratch = (launcher.launch_cooperative_grid, launcher.launch_pdl), (None, None)
    return launcher.launch, (compiled.function, *modes, *scratch, *metadata)


def shared_memory_limit(device: int) -> int:
    """The bytes that one program may use. torch reports them only for NVIDIA's GPUs."""
    return triton.runtime.driver.active.utils.get_device_properties(device)["max_shared_mem"]
