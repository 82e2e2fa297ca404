"""Sorting slots by expert."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.library import custom_op

from .. import _moe_arguments, reference
from .._dispatch import operator, runs_kernels
from .._moe_arguments import Plan
from .._ops import add_op_namespace_prefix
from .._triton.moe import plan as kernels


def plan(ids: Tensor, num_experts: int, *, align: int = 1, capacity: int | None = None) -> Plan:
    """Sort the slots of `ids`, `[T, k]`, by expert, keeping their order within each.

    Args:
        num_experts: a slot whose id is outside `[0, num_experts)` is dropped.
        align: each expert's rows are padded to a multiple of this.
        capacity: each expert keeps this many of its first slots, and drops the rest.
    """
    if not runs_kernels(ids):
        return reference.moe.plan(ids, num_experts, align=align, capacity=capacity)
    return Plan(*_plan(ids, *_moe_arguments.plan(ids, num_experts, align, capacity)))


def _fake_plan(
    ids: Tensor, experts: int, align: int, capacity: int, rows: int
) -> tuple[Tensor, ...]:
    shapes = (experts,), (experts,), (rows,), ids.shape
    return tuple(ids.new_empty(shape, dtype=torch.int32) for shape in shapes)


_plan = operator(
    custom_op(
        add_op_namespace_prefix("moe_plan"),
        kernels.plan,
        mutates_args=(),
        schema="(Tensor ids, SymInt experts, SymInt align, SymInt capacity, SymInt rows)"
        " -> (Tensor, Tensor, Tensor, Tensor)",
    ),
    kernels.plan,
    _fake_plan,
)
