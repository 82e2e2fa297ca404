"""An experts layer without gradients, whose products read the tokens where they lie."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

from torch import Tensor

from .._checks import experts as checks
from .._experts.grouped_mm import is_native
from .._experts.layer import normalize
from .._experts.parts import Parts, cast
from .._ops import add_op_namespace_prefix
from .._runtime import Operator, Route, Run, Sizes, entry, refused, shortcut
from .._triton import moe as kernels
from ._move import combine_by_links
from ._plan import plan


def is_faster(parts: Parts, x: Tensor, ids: Tensor) -> bool:
    """Than the layer on `grouped_mm`, which is the slower on all but the largest products."""
    is_large = kernels.loses_to_grouped_mm(ids.numel(), parts.up.matrices.shape[0], x.shape[1])
    return not (is_large and parts.up.bias is None and is_native(x, parts.dtype))


def infer(parts: Parts, fuses: bool, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """With `fuses`, the activation is SwiGLU, and the first product applies it."""
    is_few = kernels.needs_no_plan(ids.numel()) and parts.norm is None
    layer = _by_slots if is_few else _by_rows
    return cast(layer(parts, fuses, cast(x, parts.dtype), ids, weights), x.dtype)


def _by_slots(parts: Parts, fuses: bool, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    (up, up_bias, transpose), activation, (down, down_bias, _), *_ = parts
    if fuses:
        return _both_products((x, ids, weights, up, up_bias, down, down_bias), (transpose,))
    rows = _activate(activation, _project_slots(x, up, up_bias, ids, None, transpose, False))
    return _project_slots(rows, down, down_bias, ids, weights, transpose, False)


def _prepare_both_products(
    route: Route,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    up: Tensor,
    up_bias: Tensor | None,
    down: Tensor,
    down_bias: Tensor | None,
    transpose: bool,
) -> Run[..., Tensor]:
    """Decoding is bound by the host, so it looks up one call and not two."""
    rows = _project_slots.fake(x, up, up_bias, ids, None, transpose, True)
    first = _project_slots.bind(route, x, up, up_bias, ids, None, transpose, True)
    second = _project_slots.bind(route, rows, down, down_bias, ids, weights, transpose, False)

    def run(sizes: Sizes, x: Tensor, ids: Tensor, weights: Tensor, *parameters: Any) -> Tensor:
        up, up_bias, down, down_bias = parameters
        rows = first(sizes, x, up, up_bias, ids, None)
        return second(sizes, rows, down, down_bias, ids, weights)

    return run


def _by_rows(parts: Parts, fuses: bool, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    up, activation, down, norm, _ = parts
    _, offsets, row_to_slot, slot_to_row = plan(ids, up.matrices.shape[0])
    project = _project_unseen_rows if fuses else _project_rows.call
    rows = project((x, up.matrices, up.bias, offsets, row_to_slot), (up.transpose, fuses))
    if not fuses:
        rows = _activate(activation, rows)
    project = _project_unseen_rows if norm is None else _project_rows.call
    rows = project((rows, down.matrices, down.bias, offsets, None), (down.transpose, False))
    if norm is not None:
        rows = normalize(norm, rows, offsets)
    return combine_by_links((rows, weights, slot_to_row, row_to_slot), ())


def _activate(activation: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    activated = activation(rows)
    checks.activated(activated, rows)
    return cast(activated, rows.dtype)


def _checked(prepare: Callable[..., Run[..., Tensor]]) -> Callable[..., Run[..., Tensor]]:
    def check_and_prepare(
        x: Tensor, matrices: Tensor, bias: Tensor | None, *rest: Any
    ) -> Run[..., Tensor]:
        checks.product(x, matrices, bias, *rest[-2:])
        return prepare(x, matrices, bias, *rest)

    return check_and_prepare


def _product(
    name: str,
    selectors: str,
    prepare: Callable[..., Run[..., Tensor]],
    count_rows: Callable[..., int],
) -> Operator[..., ..., Tensor]:
    def fake(x: Tensor, matrices: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
        width = checks.product(x, matrices, bias, *rest[-2:])
        return x.new_empty((count_rows(x, *rest[:-2]), width))

    return Operator(
        add_op_namespace_prefix(name),
        f"(Tensor x, Tensor matrices, Tensor? bias, {selectors}, bool transpose, bool is_gated)"
        " -> Tensor",
        prepare=_checked(prepare),
        fake=fake,
        derivative=refused("experts_forward was traced without gradients, and has no derivative"),
    )


_both_products = entry(_prepare_both_products)

# `x` has a row for each token or for each slot. The result has one for each slot, or with `scales`
# for each token: the weighted sum of its slots.
_project_slots = _product(
    "moe_project_slots",
    "Tensor ids, Tensor? scales",
    kernels.prepare_project_slots,
    lambda x, ids, scales: ids.numel() if scales is None else ids.shape[0],
)

# `x` has a row for each token if `row_to_slot` is given, and else the plan's rows, as the result.
_project_rows = _product(
    "moe_project_rows",
    "Tensor offsets, Tensor? row_to_slot",
    kernels.prepare_project_rows,
    lambda x, offsets, row_to_slot: (x if row_to_slot is None else row_to_slot).shape[0],
)

# For rows that only our next kernel reads. It skips the unused ones, so they need no zeros.
_uncleared = _checked(partial(kernels.prepare_project_rows, clears=False))
_project_unseen_rows = entry(
    shortcut(_uncleared, loses_gradients=True)(_project_rows.bind),
    names=_project_rows.schema.tensors + _project_rows.schema.options,
)
