"""Reverse and forward mode for any operator, in eager mode, `torch.func` and compiled code."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.forward_ad import unpack_dual

from .. import _internals as internals
from .._symbolic import later
from .runs import Run, Values
from .schema import Schema

Gradients = tuple[Any, ...]


class Primal(NamedTuple):
    """A call to an operator, whose tangent is wanted."""

    operator: Callable[..., Any]
    schema: Schema
    tensors: Values
    options: Values


Tangent = Callable[[Primal, Values], Any]


class Derivative(NamedTuple):
    """How an operator's first result depends on its tensors.

    Attributes:
        keep: `keep(ctx, result, *tensors)` returns the tensors for `ctx.saved_tensors`.
        backward: `backward(ctx, grad, *options)` returns the gradients of the first few tensors.
        tangent: `tangent(primal, tangents)`, which `linear_in` can make.
    """

    keep: Callable[..., Values]
    backward: Callable[..., Gradients]
    tangent: Tangent


def keep_factors(ctx: Any, result: Tensor, first: Any, second: Any, *selector: Any) -> Values:
    """The `keep` of a product of its first two tensors. Each is kept for the other's gradient."""
    needed = ctx.needs_input_grad
    return first if needed[1] else None, second if needed[0] else None, *selector


def linear_in(*groups: str, fill: str | None = None) -> Tangent:
    """The tangent of an operator that is linear in each group of tensors, but for a `fill` option.

    It is the operator itself, on a group's tangents and with a fill of zero, summed over groups.
    """

    def tangent(primal: Primal, tangents: Values) -> Any:
        operator, schema, tensors, options = primal
        names, total = schema.tensors, None
        options = tuple(
            0 if name == fill and value is not None else value
            for name, value in zip(schema.options, options)
        )
        for group in groups:
            places = [names.index(name) for name in group.split()]
            if all(tangents[i] is None for i in places):
                continue
            operands = list(tensors)
            for i in places:
                if tensors[i] is not None:
                    operands[i] = (
                        torch.zeros_like(tensors[i]) if tangents[i] is None else tangents[i]
                    )
            term = operator(*operands, *options)
            term = term if isinstance(term, Tensor) else term[0]
            total = term if total is None else total + term
        return total

    return tangent


def refused(why: str) -> Derivative:
    """Without one, autograd would take the result for a constant."""

    def refuse(*_: Any) -> NoReturn:
        raise NotImplementedError(why)

    return Derivative(lambda *_: (), refuse, refuse)


def is_transformed() -> bool:
    """Whether forward mode or `torch.func` is on, or a program is traced that may train later."""
    is_traced = internals.is_exporting() or torch.jit.is_tracing()
    return is_traced or internals.in_forward_mode() or internals.in_func_transform()


def may_be_differentiated(*tensors: Tensor | None) -> bool:
    """Whether what is computed from these needs a derivative of its own."""
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors):
        return True
    return is_transformed()


def recorder(
    schema: Schema, derivative: Derivative
) -> Callable[[Run[..., Any], Values], Run[..., Any]]:
    """Return what wraps a bound `run` in a node of autograd's graph."""
    apply = _apply(Function, schema.name, **_reverse_mode(schema, derivative))

    def record(run: Run[..., Any], options: Values) -> Run[..., Any]:
        options_of = later(options)
        return lambda sizes, *operands: apply(*operands, partial(run, sizes), options_of(sizes))

    return record


def autograd_kernel(
    operator: Callable[..., Any],
    registered: internals.OpOverload,
    schema: Schema,
    derivative: Derivative,
) -> Callable[..., Any]:
    """The dispatcher calls it as it does a built-in operator's: once for each transform."""
    methods = _reverse_mode(schema, derivative)
    record = methods.pop("forward")

    def forward(ctx: Any, *arguments: Any) -> Any:
        result = record(ctx, *arguments)
        ctx.save_for_forward(*arguments[:-2])
        ctx.more_results = 0 if isinstance(result, Tensor) else len(result) - 1
        return result

    def jvp(ctx: Any, *tangents: Any) -> Any:
        # Left off, forward mode would give an outer `jvp` zeros.
        with internals.enabling_tangents(True):
            tensors = tuple(map(_without_tangent, ctx.saved_tensors))
            first = derivative.tangent(Primal(operator, schema, tensors, ctx.options), tangents)
        return (first, *[None] * ctx.more_results)

    # A `Function` would pass through torch.func's transforms again, as the dispatcher just has.
    apply, apply_at_this_level = (
        _apply(base, schema.name, forward=forward, jvp=jvp, **methods)
        for base in (Function, internals.SingleLevelFunction)
    )

    def kernel(keys: Any, *arguments: Any) -> Any:
        has_grad, has_tangents = torch.is_grad_enabled(), internals.tangents_are_enabled()

        def run(*_: Any) -> Any:
            return internals.call_below_autograd(registered, keys, *arguments)

        def run_for_outer_transforms(*_: Any) -> Any:  # `apply` switches both modes off
            with torch.set_grad_enabled(has_grad), internals.enabling_tangents(has_tangents):
                return run()

        if not (has_grad or has_tangents):
            return run()
        tensors, options = schema.split(arguments)
        if not internals.in_func_transform():
            return apply(*tensors, run, options)
        with internals.allowing_single_level():
            return apply_at_this_level(*tensors, run_for_outer_transforms, options)

    return kernel


def _reverse_mode(schema: Schema, derivative: Derivative) -> dict[str, Callable[..., Any]]:
    """The methods of a Function whose last two arguments are `run` and the options."""
    keep, gradients, _ = derivative
    count = len(schema.tensors)

    def forward(ctx: Any, *arguments: Any) -> Any:
        *operands, run, ctx.options = arguments
        result = run(*operands)
        ctx.set_materialize_grads(False)
        if result is operands[0]:
            ctx.mark_dirty(result)
        if True in ctx.needs_input_grad:
            kept = keep(ctx, result, *operands[:count])
            # Autograd cannot watch a tensor from `inference_mode` for changes, so it gets a copy.
            ctx.save_for_backward(
                *[x if x is None or not x.is_inference() else x.clone() for x in kept]
            )
        return result

    def backward(ctx: Any, grad: Tensor | None, *_: None) -> Gradients:
        leading = () if grad is None else gradients(ctx, grad, *ctx.options)
        return leading + (None,) * (len(ctx.needs_input_grad) - len(leading))

    return {"forward": forward, "backward": backward}


def _apply(base: type, name: str, **methods: Callable[..., Any]) -> Callable[..., Any]:
    members = {key: staticmethod(method) for key, method in methods.items()}
    return internals.bare_apply(type(name, (base,), members))


def _without_tangent(x: Tensor | None) -> Tensor | None:
    if x is None or not (x.is_floating_point() or x.is_complex()):
        return x
    return unpack_dual(x, level=0).primal  # a compiled graph sets no level in Python
