"""The conditions that tie a cached path to one kind of call.

A call's kind is everything about it except its sizes: each tensor's type, dtype, device, rank and
alignment, and each option's type and value. These conditions come first in a trace. They are Python
source that reads `tensors` and `options`, the parameters of a path's `measure`.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Number
from typing import Any

from torch import Tensor

from .._checks.storage import FREED_BELOW, is_freed
from .._symbolic import Outline, Trace
from .guards import guard
from .runs import Values

_PLAIN_TYPES = (type(None), Number, str, tuple)


def are_plain(options: Values) -> bool:
    """Whether a call with these options can be cached.

    An option of another type may be a tensor, which could change, and which a path would keep
    alive.
    """
    return all(isinstance(option, _PLAIN_TYPES) for option in options)


def stand_ins(trace: Trace, tensors: Values, options: Values, are_sizes: Sequence[bool]) -> Values:
    """Add the conditions for this kind of call to the trace, and return `prepare`'s arguments.

    Those have an `Outline` for each tensor, and symbols for each option that is a size.
    """
    names = [trace.variable(f"tensors[{place}]") for place in range(len(tensors))]
    shapes = [_require_like(trace, name, x) for name, x in zip(names, tensors)]
    trace.require(f"{trace.constant(guard(tensors))}({', '.join(names)})")
    strides = [_strides(trace, name, x) for name, x in zip(names, tensors)]

    symbolic = []
    for place, (option, is_size) in enumerate(zip(options, are_sizes)):
        name = trace.variable(f"options[{place}]")
        if option is None or type(option) is bool:
            trace.require(f"{name} is {option}")
        else:
            trace.require(f"type({name}) is {trace.constant(type(option))}")
            is_symbol = is_size and isinstance(option, (Integral, tuple))
            option = _size(trace, name, option) if is_symbol else _fixed(trace, name, option)
        symbolic.append(option)

    trace.stop_reading()
    outlines = [
        None if x is None else Outline.of(x, trace, shape_name, strides_name)
        for x, shape_name, strides_name in zip(tensors, shapes, strides)
    ]
    return *outlines, *symbolic


def _require_like(trace: Trace, name: str, x: Tensor | None) -> str:
    """Require a tensor of `x`'s type and alignment, and return the variable for its shape."""
    if x is None:
        trace.require(f"{name} is None")
        return ""
    trace.require(f"type({name}) is {trace.constant(type(x))}")
    # A nested or sparse tensor would crash the guard, but first raises here, on its shape or its
    # address. An unused variable is never computed, so a condition that always holds reads the
    # shape.
    shape, address = trace.variable(f"{name}.shape"), trace.variable(f"{name}.data_ptr()")
    trace.require(f"{shape} is not None")
    trace.require(f"{address} & 15 == {x.data_ptr() & 15}")
    trace.require(f"{address} >= {FREED_BELOW} or not {trace.constant(is_freed)}({name})")
    return shape


def _strides(trace: Trace, name: str, x: Tensor | None) -> str | None:
    """Return the variable for `x`'s strides, or None if they follow from its shape."""
    if x is None or trace.ask(f"{name}.is_contiguous()", x.is_contiguous()):
        return None
    return trace.variable(f"{name}.stride()")


def _size(trace: Trace, name: str, size: Any) -> Any:
    """Return a symbol for a size, or a tuple of symbols for a shape."""
    if isinstance(size, tuple):
        trace.require(f"len({name}) == {len(size)}")
        return tuple(trace.symbol(f"{name}[{dim}]", n) for dim, n in enumerate(size))
    return trace.symbol(name if type(size) is int else f"int({name})", int(size))


def _fixed(trace: Trace, name: str, option: Any) -> Any:
    """Require the option to keep its value, and return it.

    `==` takes -0.0 for 0.0 and never matches a NaN, so what may hold those is compared by `repr`.
    """
    if isinstance(option, (Integral, str)) or (type(option) is float and abs(option) > 0):
        trace.require(f"{name} == {trace.constant(option)}")
    elif isinstance(option, tuple):
        trace.require(f"repr({name}) == {trace.constant(repr(option))}")
    else:
        trace.require(f"repr(complex({name})) == {trace.constant(repr(complex(option)))}")
    return option
