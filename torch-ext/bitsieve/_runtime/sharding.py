"""DTensor operands: each rank makes the same call on its own shards.

A function carries a dim if it treats each slice along that dim separately, as it does a batch dim.
A rule, `rule(*tensors, *options)`, lists the carried dims, and operands stay sharded along them.
Along any other dim they are gathered first, as DTensor does for torch's operators.

This happens before the operators are called, because their arguments hold sizes that differ from
shard to shard.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, Optional

import torch
from torch import Tensor

from .._checks.values import is_sharded
from .runs import Values

# One carried dim: its number in each operand, and last in the results. An operand that lacks the
# dim has None.
Carried = tuple[Optional[int], ...]
Rule = Callable[..., Sequence[Carried]]
Sharding = Callable[[Callable[..., Any], Values, Values], Any]


def carrying(rule: Rule = lambda *_: (), *, in_place: bool = False) -> Sharding:
    """Return the `sharded` argument of an `entry`, for a function that carries the rule's dims.

    With `in_place`, the result is written into the first tensor.
    """

    def sharded(call: Callable[..., Any], tensors: Values, options: Values) -> Any:
        def on_one_rank(first: Tensor, *others: Any) -> Any:
            return call((first.clone() if in_place else first, *others), options)

        check_alike(tensors)  # The rule assumes that they are DTensors.
        result = on_shards(on_one_rank, tensors, rule(*tensors, *options))
        return overwrite(tensors[0], result) if in_place else result

    return sharded


def on_shards(function: Callable[..., Any], tensors: Values, carried: Sequence[Carried]) -> Any:
    """Return `function(*shards)` as DTensors."""
    # This module takes a second to import, but a caller with DTensors has imported it already.
    from torch.distributed.tensor import DTensor, Shard

    check_alike(tensors)
    mesh = tensors[0].device_mesh
    possible = [dims for dims in carried if _size_along(dims, tensors) is not None]
    by_axis = [_choose(possible, tensors, axis) for axis in range(mesh.ndim)]

    def shard_of(x: Any, place: int) -> Tensor:
        # Partial placements are reduced in a separate step. In one step, the backward would have to
        # turn a gradient's partial sum into another type of partial, which torch cannot do.
        if any(placement.is_partial() for placement in x.placements):
            x = x.redistribute(placements=_reduced(x.placements))
        x = x.redistribute(placements=_placements(by_axis, place))
        return x.to_local(grad_placements=_placements(by_axis, place, of_gradient=True))

    def assemble(shard: Tensor) -> Tensor:
        placements, shape = _placements(by_axis, len(tensors)), list(shard.shape)
        if not any(by_axis):
            return DTensor.from_local(shard, mesh, placements)
        for dims, placement in zip(by_axis, placements):
            if isinstance(placement, Shard):  # Shards may be uneven, so the whole size is needed.
                shape[placement.dim] = _size_along(dims, tensors)
        whole = torch.empty(shape, device="meta")
        return DTensor.from_local(
            shard.contiguous(), mesh, placements, shape=whole.shape, stride=whole.stride()
        )

    results = function(*[x if x is None else shard_of(x, i) for i, x in enumerate(tensors)])
    if isinstance(results, Tensor):
        return assemble(results)
    assembled = [assemble(result) for result in results]
    return type(results)(*assembled) if hasattr(results, "_make") else tuple(assembled)


def overwrite(x: Any, result: Any) -> Tensor:
    """`x.copy_(result)` for DTensors. torch alone cannot copy shards into a partial `x`."""
    from torch.distributed.tensor import Partial

    x.copy_(whole := result.redistribute(placements=_reduced(x.placements)))
    summed = [axis for axis, placement in enumerate(x.placements) if placement == Partial("sum")]
    if summed and not (x.is_floating_point() or x.is_complex()):
        # torch divides the value among the ranks, which truncates integers. So the first rank gets
        # the whole value, and the others get zero.
        is_first = not any(x.device_mesh.get_local_rank(axis) for axis in summed)
        x.to_local().copy_(whole.to_local() * is_first)
    return x


def _reduced(placements: Sequence[Any]) -> list[Any]:
    from torch.distributed.tensor import Replicate

    return [Replicate() if placement.is_partial() else placement for placement in placements]


def check_alike(tensors: Values) -> None:
    """Raise unless all are DTensors on one mesh. Any but the first may be None."""
    first = tensors[0]
    for x in (first, *[x for x in tensors[1:] if x is not None]):
        if not is_sharded(x):
            raise TypeError(
                f"DTensors cannot be mixed with a {type(x).__name__}: "
                "wrap it with DTensor.from_local or distribute_tensor"
            )
        if x.device_mesh != first.device_mesh:
            raise ValueError(
                f"DTensors must share a mesh, got {first.device_mesh} and {x.device_mesh}"
            )


def _size_along(dims: Carried, tensors: Values) -> Any:
    """The size of a carried dim, or None if the operands disagree, so that shards would differ."""
    sizes = []
    for x, dim in zip(tensors, dims):
        if dim is not None:
            if x is None or not 0 <= dim < x.ndim:
                return None
            sizes.append(x.shape[dim])
    return sizes[0] if all(size == sizes[0] for size in sizes) else None


def _choose(possible: list[Carried], tensors: Values, axis: int) -> Carried:
    """Pick the carried dim to shard along one axis of the mesh, or () to replicate along it.

    It is the one along which an operand is already sharded. Earlier operands take precedence.
    """
    from torch.distributed.tensor import Shard

    for place, x in enumerate(tensors):
        for dims in possible:
            if (dim := dims[place]) is not None and x.placements[axis] == Shard(dim):
                return dims
    return ()


def _placements(by_axis: list[Carried], place: int, of_gradient: bool = False) -> list[Any]:
    """The placements of the operand at `place`, or of its gradient. The results come last.

    An operand that lacks a sharded dim is replicated, and each rank has a part of its gradient.
    """
    from torch.distributed.tensor import Partial, Replicate, Shard

    placements: list[Any] = []
    for dims in by_axis:
        if dims and (dim := dims[place]) is not None:
            placements.append(Shard(dim))
        else:
            placements.append(Partial() if dims and of_gradient else Replicate())
    return placements
