"""Launching a kernel with little host time."""

from __future__ import annotations

import functools
import inspect
import sys
from operator import itemgetter
from typing import Any, Callable

import torch
import triton
from triton._C.libtriton import native_specialize_impl
from triton.backends.compiler import BaseBackend

INTERPRETED: bool = triton.knobs.runtime.interpret

# ROCm also specialises on the size of a tensor's storage, which the key below leaves out.
_SHORTCUT = not INTERPRETED and torch.version.hip is None

# Keeps tl.device_assert, without the overflow checks that debug mode adds to all arithmetic.
_ASSERTING = {"debug": True, "sanitize_overflow": False}


class Kernel:
    """A Triton kernel with a shorter way to its compiled forms than `kernel[grid](...)`.

    Its parameters named `*_ptr` take tensors or None, and the first names the device. The others
    take integers, tuples of them, or None. The constexprs, in capitals, come last.
    """

    def __init__(self, function: Any, asserts: bool = False) -> None:
        self.function = function
        self.options = _ASSERTING if asserts else {}
        names = [name for name in inspect.signature(function.fn).parameters if name.islower()]
        self._pointers = [i for i, name in enumerate(names) if name.endswith("_ptr")]
        self._scalars = itemgetter(*(i for i in range(len(names)) if i not in self._pointers))
        self._compiled: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def launch(
        self,
        programs: int,
        arguments: tuple[Any, ...],
        constants: tuple[Any, ...] = (),
        warps: int = 4,
    ) -> None:
        device = arguments[0].get_device()
        if device >= 0 and device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                return self.launch(programs, arguments, constants, warps)

        # The key must tell apart all that Triton does, or a wrong variant runs silently.
        key = [device, warps, constants, _specialization(self._scalars(arguments))]
        values = [*arguments, *constants]
        for i in self._pointers:
            if (tensor := values[i]) is None:
                key.append(None)
            else:
                values[i] = address = tensor.data_ptr()
                key += tensor.dtype, not address & 15

        if known := self._compiled.get(tuple(key)):
            run, function, metadata, _ = known
            stream = torch._C._cuda_getCurrentRawStream(device)
            # The Nones stand for Triton's launch metadata and its two hooks.
            run(programs, 1, 1, stream, function, metadata, None, None, None, *values)
        else:
            launch = self.function[(programs,)]
            made = launch(*arguments, *constants, num_warps=warps, **self.options)
            if _SHORTCUT:
                # Triton 3.9 unloads a kernel that nothing holds, as after two threads compile it.
                self._compiled[tuple(key)] = made.run, made.function, made.packed_metadata, made


@functools.lru_cache(maxsize=4096)
def _specialization(scalars: tuple[Any, ...]) -> str:
    """Triton's own verdict on each integer: its width, whether it is 1, whether 16 divides it."""
    # Unlike a tuple, a string remembers its hash.
    return sys.intern(repr(native_specialize_impl(BaseBackend, scalars, False, True, True)))


def kernel(*, unspecialized: str = "", asserts: bool = False) -> Callable[[Any], Kernel]:
    """Decorate a kernel. It is not recompiled for the values of its `unspecialized` arguments."""
    jit = triton.jit(do_not_specialize=unspecialized.split())
    return lambda function: Kernel(jit(function), asserts)


def tiles(n: int, tile: int) -> int:
    """As triton.cdiv, whose wrapper takes microseconds on the host."""
    return (n + tile - 1) // tile


def power_of_two(n: int) -> int:
    """The smallest power of two that is at least `n`, which is positive."""
    return 1 << (n - 1).bit_length()
