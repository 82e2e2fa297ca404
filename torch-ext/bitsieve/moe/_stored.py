"""Operators that only users' exported programs call.

Each is built on the operators of `_product`, and so has their derivatives. A program that was
exported on a CPU calls them too, and must run there without Triton.
"""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

from .._ops import add_op_namespace_prefix
from .._runtime.devices import runs_kernels
from .._transformers import Linear
from ..reference._experts import by_expert
from ._product import Groups, outer, project


def _project(rows: Tensor, weight: Tensor, offsets: Tensor, transpose: bool) -> Tensor:
    if runs_kernels(rows):
        return project(rows, weight, Groups(offsets), transpose)
    expert = torch.searchsorted(offsets, torch.arange(len(rows), device=rows.device), right=True)
    return by_expert(rows, expert, Linear(weight, None, transpose))


def _outer(left: Tensor, right: Tensor, offsets: Tensor) -> Tensor:
    if runs_kernels(left):
        return outer(left, right, Groups(offsets), False)
    lefts, rights = (x.tensor_split(offsets.tolist())[:-1] for x in (left, right))
    return torch.stack([a.mT @ b for a, b in zip(lefts, rights)])


def _define(name: str, schema: str, function: Callable[..., Tensor]) -> None:
    torch.library.define(name, schema)
    torch.library.impl(name, "CompositeImplicitAutograd", function)


_PROJECT = "(Tensor rows, Tensor weight, Tensor offsets, bool transpose) -> Tensor"
_OUTER = "(Tensor left, Tensor right, Tensor offsets) -> Tensor"

_define(add_op_namespace_prefix("grouped_project"), _PROJECT, _project)
_define(add_op_namespace_prefix("moe_grouped_project"), _PROJECT, _project)
_define(add_op_namespace_prefix("grouped_outer"), _OUTER, _outer)
