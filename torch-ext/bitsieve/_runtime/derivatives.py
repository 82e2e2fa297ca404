"""Reverse and forward mode for any operator, in eager mode, `torch.func` and compiled code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.forward_ad import unpack_dual

from .. import _internals as internals
from .calls import Run, Values

if TYPE_CHECKING:
    from .operator import Operator

Gradients = tuple[Any, ...]
Tangent = Callable[["Operator", Values, Values, Values], Any]


class Derivative(NamedTuple):
    """How an operator's first result depends on its tensors.

    Attributes:
        keep: `keep(ctx, result, *tensors)` returns the tensors for `ctx.saved_tensors`.
        backward: `backward(ctx, grad, *options)` returns the gradients of the first few tensors.
        tangent: `tangent(operator, tensors, tangents, options)`, which `linear_in` can make.
    """

    keep: Callable[..., Values]
    backward: Callable[..., Gradients]
    tangent: Tangent


def linear_in(*groups: str, fill: str | None = None) -> Tangent:
    """The tangent of an operator that is linear in each group of tensors, but for a `fill` option.

    It is the operator itself, on a group's tangents and with a fill of zero, summed over groups.
    """

    def tangent(operator: Operator, tensors: Values, tangents: Values, options: Values) -> Any:
        names, total = operator.tensor_names, None
        options = tuple(
            0 if name == fill and value is not None else value
            for name, value in zip(operator.option_names, options)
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


def recorder(operator: Operator) -> Callable[[Run, Values], Run]:
    """Return what wraps a bound `run` in a node of autograd's graph."""
    apply = _apply(Function, operator.name, **_reverse_mode(operator))
    return lambda run, options: lambda *operands: apply(*operands, run, options)


def autograd_kernel(operator: Operator) -> Run:
    """The dispatcher calls it as it does a built-in operator's: once for each transform."""
    assert operator.derivative
    methods, tangent = _reverse_mode(operator), operator.derivative.tangent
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
            first = tangent(operator, tensors, tangents, ctx.options)
        return (first, *[None] * ctx.more_results)

    # A `Function` would pass through torch.func's transforms again, as the dispatcher just has.
    apply, apply_at_this_level = (
        _apply(base, operator.name, forward=forward, jvp=jvp, **methods)
        for base in (Function, internals.SingleLevelFunction)
    )

    def kernel(keys: Any, *arguments: Any) -> Any:
        has_grad, has_tangents = torch.is_grad_enabled(), internals.tangents_are_enabled()

        def run(*_: Any) -> Any:
            return internals.call_below_autograd(operator.registered, keys, *arguments)

        def run_for_outer_transforms(*_: Any) -> Any:  # `apply` switches both modes off
            with torch.set_grad_enabled(has_grad), internals.enabling_tangents(has_tangents):
                return run()

        if not (has_grad or has_tangents):
            return run()
        tensors, options = operator.split(arguments)
        if not internals.in_func_transform():
            return apply(*tensors, run, options)
        with internals.allowing_single_level():
            return apply_at_this_level(*tensors, run_for_outer_transforms, options)

    return kernel


def _reverse_mode(operator: Operator) -> dict[str, Run]:
    """The methods of a Function whose last two arguments are `run` and the options."""
    assert operator.derivative
    keep, gradients, _ = operator.derivative
    count = len(operator.tensor_names)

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


def _apply(base: type, name: str, **methods: Run) -> Run:
    members = {key: staticmethod(method) for key, method in methods.items()}
    return internals.bare_apply(type(name, (base,), members))


def _without_tangent(x: Tensor | None) -> Tensor | None:
    if x is None or not (x.is_floating_point() or x.is_complex()):
        return x
    return unpack_dual(x, level=0).primal  # a compiled graph sets no level in Python
