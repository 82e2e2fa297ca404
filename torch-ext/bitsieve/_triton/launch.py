"""Launching a kernel with little host time."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
import triton
from triton._C.libtriton import native_specialize_impl
from triton.compiler import make_backend
from triton.runtime import driver

INTERPRETED: bool = triton.knobs.runtime.interpret

# Keeps tl.device_assert, without the overflow checks that debug mode adds to all arithmetic.
_ASSERTING = {"debug": True, "sanitize_overflow": False}


class Kernel:
    """A Triton kernel with a shorter way to its compiled forms than `kernel[grid](...)`."""

    def __init__(self, function: Any, asserts: bool = False) -> None:
        self.function = function
        self.options = _ASSERTING if asserts else {}
        self._compiled: dict[Any, Any] = {}

    def launch(
        self,
        programs: int,
        arguments: tuple[Any, ...],
        constants: tuple[Any, ...] = (),
        warps: int = 4,
    ) -> None:
        """The first argument is a tensor, and names the device. The constexprs come last."""
        if INTERPRETED:
            self.function[(programs,)](*arguments, *constants)
            return
        device = arguments[0].get_device()
        if device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                return self.launch(programs, arguments, constants, warps)

        # Triton's own routine makes the key, so it covers all that Triton specialises on.
        specialization = native_specialize_impl(_backend(device), arguments, False, True, True)
        key = (device, specialization, constants, warps)
        known = self._compiled.get(key)
        if known is None:
            launch = self.function[(programs,)]
            compiled = launch(*arguments, *constants, num_warps=warps, **self.options)
            self._compiled[key] = compiled.run, compiled.function, compiled.packed_metadata
        else:
            run, function, metadata = known
            stream = torch._C._cuda_getCurrentRawStream(device)
            # The Nones stand for Triton's launch metadata and its two hooks.
            header = (programs, 1, 1, stream, function, metadata, None, None, None)
            run(*(header + arguments + constants))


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


@functools.cache
def _backend(device: int) -> Any:
    return make_backend(driver.active.get_current_target())
