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
    """In forward mode, the call to an operator whose tangent is to be computed."""

    operator: Callable[..., Any]
    schema: Schema
    tensors: Values
    options: Values


Tangent = Callable[[Primal, Values], Any]


class Derivative(NamedTuple):
    """How an operator's first result depends on its tensors.

    Attributes:
        keep: `keep(ctx, result, *tensors)` returns the tensors for `ctx.saved_tensors`.
        backward: `backward(ctx, grad, *options)` returns the gradients of the leading tensors. Any
            tensors after those get None.
        tangent: `tangent(primal, tangents)` returns the result's tangent in forward mode.
            `linear_in` makes this function for a linear operator.
    """

    keep: Callable[..., Values]
    backward: Callable[..., Gradients]
    tangent: Tangent


def keep_factors(ctx: Any, result: Tensor, first: Any, second: Any, *selector: Any) -> Values:
    """A `keep` for a product of two tensors. Each is saved only if the other needs a gradient."""
    needed = ctx.needs_input_grad
    return first if needed[1] else None, second if needed[0] else None, *selector


def linear_in(*groups: str, fill: str | None = None) -> Tangent:
    """Return the `tangent` function of an operator that is linear in each group of tensors.

    A group is a string of tensor names, separated by spaces. The tangent is a sum with one term for
    each group: the operator itself, called with that group's tangents in place of its tensors.
    `fill` names an option that holds a constant fill value, which is zero in those calls.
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
    """Return a derivative that raises with the message `why`.

    If the operator had no derivative at all, autograd would silently treat its result as constant.
    """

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
    """Return `record(run, options)`, which wraps a `run` in a node of autograd's graph."""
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
    """Return the operator's kernel for the dispatcher's autograd keys.

    Under `torch.func` the dispatcher calls it once for each transform, as for a built-in operator.
    """
    methods = _reverse_mode(schema, derivative)
    record = methods.pop("forward")

    def forward(ctx: Any, *arguments: Any) -> Any:
        result = record(ctx, *arguments)
        ctx.save_for_forward(*arguments[:-2])
        ctx.more_results = 0 if isinstance(result, Tensor) else len(result) - 1
        return result

    def jvp(ctx: Any, *tangents: Any) -> Any:
        # torch turns forward mode off in here, which would give an enclosing `jvp` zeros.
        with internals.enabling_tangents(True):
            tensors = tuple(map(_without_tangent, ctx.saved_tensors))
            first = derivative.tangent(Primal(operator, schema, tensors, ctx.options), tangents)
        return (first, *[None] * ctx.more_results)

    # Under torch.func the dispatcher has already passed through the transforms. A plain `Function`
    # would do so again, so the single-level kind is used there.
    apply, apply_at_this_level = (
        _apply(base, schema.name, forward=forward, jvp=jvp, **methods)
        for base in (Function, internals.SingleLevelFunction)
    )

    def kernel(keys: Any, *arguments: Any) -> Any:
        has_grad, has_tangents = torch.is_grad_enabled(), internals.tangents_are_enabled()

        def run(*_: Any) -> Any:
            return internals.call_below_autograd(registered, keys, *arguments)

        def run_for_outer_transforms(*_: Any) -> Any:  # `apply` turns both modes off.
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
    """Define a Function from these methods, and return its `apply`."""
    members = {key: staticmethod(method) for key, method in methods.items()}
    return internals.bare_apply(type(name, (base,), members))


def _without_tangent(x: Tensor | None) -> Tensor | None:
    if x is None or not (x.is_floating_point() or x.is_complex()):
        return x
    return unpack_dual(x, level=0).primal  # A compiled graph sets no level in Python.
