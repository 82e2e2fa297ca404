"""A prepared call must serve only the calls that it was prepared for, and cost bounded memory."""

import contextlib
import gc
import math
import random
import sys
import weakref

import numpy as np
import pytest
import torch

from ..calls import CALLS, operands
from ..helpers import (
    DEVICE,
    LAYOUTS,
    ON_GPU,
    assert_same,
    deterministic,
    randint,
    random_mask,
    tensor,
)

STEPS = 300 if ON_GPU else 40


def _negated(x):
    return torch._neg_view(-x) if x.is_floating_point() else x


def _source(dtype):
    return (torch.arange(6000, device=DEVICE) % 1000).to(dtype)


_VIEWS = [torch.clone, *LAYOUTS, lambda x: x[:1].expand_as(x), lambda x: x[:, :1].expand_as(x)]
_MODES = [torch.no_grad, torch.inference_mode, deterministic, lambda: torch.autocast(DEVICE)]
# Each trait's first value is where a walk starts. Many of the scalars are equal to Python.
TRAITS = {
    "rows": [5, 0, 1, 2, 16, 17, 1024, 1025, 1100],
    "columns": [4, 1, 5],
    "selector_rows": [lambda n: n, lambda n: 1, lambda n: n + 1, lambda n: n // 2],
    "dtype": [torch.float32, torch.int32, torch.float16, torch.float64],
    "index_dtype": [torch.int64, torch.int32],
    "view": [*_VIEWS, _negated],
    "selector_view": _VIEWS,
    "scalar": [0, 0.0, -0.0, np.float32(-0.0), False, 1, 1.0, True, np.int64(1), -1, -2, 2.5],
    "dim": [1, 0, -1, 1.0],
    "size": [3, 3.0, np.int64(3), 1, True, 40],
    "requires_grad": [False, True],
    "mode": [contextlib.nullcontext, *_MODES],
}

# Each takes the package, data, a mask, indices and the traits.
FUNCTIONS = {
    "gather": lambda b, x, m, i, t: b.gather(x, 1, i),
    "gather_fill": lambda b, x, m, i, t: b.gather(x, t["dim"], i - 1, fill_value=t["scalar"]),
    "masked_select": lambda b, x, m, i, t: b.masked_select(x, m),
    "masked_select_flat": lambda b, x, m, i, t: b.masked_select(x.flatten(), m.flatten()),
    "masked_select_static": lambda b, x, m, i, t: b.masked_select_static(
        x, m, size=t["size"], fill_value=t["scalar"]
    )[0],
    "masked_scatter": lambda b, x, m, i, t: b.masked_scatter(x, m, _source(x.dtype)),
    "nonzero": lambda b, x, m, i, t: b.nonzero(x),
    "take": lambda b, x, m, i, t: b.Selection(m[:, 0]).take(x),
    "take_static": lambda b, x, m, i, t: b.Selection(m[:, 0]).take(
        x, size=t["size"], fill_value=t["scalar"]
    ),
    "compaction": lambda b, x, m, i, t: b.compaction(x, i, m, fill_value=t["scalar"])[0],
    "index_add": lambda b, x, m, i, t: b.index_add(x, 0, i[:, 0] % max(len(x), 1), x),
    "reduce": lambda b, x, m, i, t: b.Index(i, t["size"]).reduce(x),
    "plan": lambda b, x, m, i, t: b.moe.plan(i[:40], 3, capacity=t["size"]).row_to_slot,
}


def changed(traits, chooser):
    name = chooser.choice([*TRAITS, "rows", "rows", "scalar"])
    others = [value for value in TRAITS[name] if value is not traits[name]]
    return {**traits, name: others[0] if chooser.random() < 0.3 else chooser.choice(others)}


def draw(traits):
    rows, columns = traits["rows"], traits["columns"]
    selector_shape = traits["selector_rows"](rows), columns
    index = randint(0, columns, *selector_shape, dtype=traits["index_dtype"])
    x = traits["view"](randint(-3, 9, rows, columns).to(traits["dtype"]))
    x.requires_grad_(traits["requires_grad"] and x.is_floating_point())
    return x, *map(traits["selector_view"], (random_mask(*selector_shape), index))


def outcome(function, package, tensors, traits):
    """The result with any gradient, or the kind of error."""
    with traits["mode"]():
        try:
            result = function(package, *tensors, traits)
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            return type(error)
        if not result.requires_grad:
            return [result]
        weights = (torch.arange(result.numel(), device=DEVICE) % 2).to(result.dtype)
        return [result, *torch.autograd.grad(result, tensors[0], weights.view(result.shape))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_call_is_never_mistaken_for_its_neighbour(bitsieve, name):
    chooser = random.Random(name)
    traits = last_good = {trait: values[0] for trait, values in TRAITS.items()}
    for _ in range(STEPS):
        for _ in range(2):  # The first call is kept, and the second finds it.
            tensors = draw(traits)
            actual = outcome(FUNCTIONS[name], bitsieve, tensors, traits)
            expected = outcome(FUNCTIONS[name], bitsieve.reference, tensors, traits)
            if isinstance(expected, type) or isinstance(actual, type):
                assert actual is expected, traits
            else:
                assert_same(actual, expected)
        if isinstance(actual, type):
            assert traits is not last_good
            traits = last_good
        else:
            traits, last_good = changed(traits, chooser), traits


def test_scalars_that_python_calls_equal_are_kept_apart(bitsieve):
    x, nothing = torch.ones(2, device=DEVICE), torch.zeros(2, dtype=torch.bool, device=DEVICE)
    for fill in [0.0, 0.0, -0.0, -0.0, 0, 0, np.float32(-0.0), np.float32(-0.0), np.float32(0)] * 2:
        values, _ = bitsieve.masked_select_static(x, nothing, fill_value=fill)
        assert_same(values, torch.full_like(x, math.copysign(0, fill)))


def test_a_tensor_that_is_passed_twice_finds_its_call(bitsieve, monkeypatch):
    x, mask, _ = operands(6)
    bitsieve.masked_scatter(x, mask, x)
    with monkeypatch.context() as patch:
        patch.setattr(bitsieve._checks.selection, "must_broadcast", None)  # only prepare calls it
        assert_same(bitsieve.masked_scatter(x, mask, x), x.masked_scatter(mask, x))
    source = torch.cat([x, x], 1)[:, ::2]
    assert_same(bitsieve.masked_scatter(x, mask, source), x.masked_scatter(mask, source))


@pytest.mark.gpu
def test_an_operator_refuses_two_devices_even_with_its_kernel_compiled(bitsieve):
    gather, (x, _, index) = bitsieve._indexing.operators.gather.registered, operands(6)
    gather(x, 1, index, None, False)
    with pytest.raises(RuntimeError, match="one device"):
        gather(x, 1, index.cpu(), None, False)


def test_memory_is_bounded_over_100000_shapes(bitsieve, launches):
    x, index = torch.zeros((), device=DEVICE), torch.zeros((), dtype=torch.int64, device=DEVICE)

    def blocks_after(shapes):
        for n in shapes:
            shape = 2 + n // 100, 2 + n % 100
            result = bitsieve.gather(x.expand(shape), 1, index.expand(shape), fill_value=0)
            assert result.shape == shape
        launches.clear()
        gc.collect()
        return sys.getallocatedblocks()

    # The interpreter could not afford the launches.
    with contextlib.nullcontext() if ON_GPU else bitsieve._runtime.launch.watching(lambda *_: None):
        full = blocks_after(range(10_000))
        assert blocks_after(range(10_000, 100_000)) < full + 10_000


@pytest.mark.parametrize(("limit", "most_paths"), [("MAX_FORKS_PASSED", 4), ("MAX_PATHS", 3)])
def test_ever_new_scalars_fill_no_more_than_the_limits(bitsieve, monkeypatch, limit, most_paths):
    cache, x, outside = bitsieve._runtime.cache, tensor([1.0]), tensor([5])
    cache.clear()
    monkeypatch.setattr(cache, limit, 3)
    for fill in [*range(10), *range(10)]:
        assert bitsieve.gather(x, 0, outside, fill_value=fill) == fill
        assert 0 < cache._paths_made <= most_paths


def test_a_size_that_fails_a_check_is_refused_after_others_have_passed(bitsieve):
    for rows in (5, 6, 7):
        x, mask, index = operands(rows)
        bitsieve.index_add(x, 0, index[:, 0], x)
        bitsieve.unpack_bits(bitsieve.pack_bits(mask), rows)
    with pytest.raises(RuntimeError, match=r"\[6, 4\], got \[7, 4\]"):
        bitsieve.index_add(x, 0, index[:6, 0], x)
    with pytest.raises(ValueError, match="from 0 to 32, the flags in words, got 33"):
        bitsieve.unpack_bits(bitsieve.pack_bits(mask), 33)


@pytest.mark.parametrize("name", CALLS)
def test_the_cache_holds_no_tensor(bitsieve, name):
    bitsieve._runtime.cache.clear()
    storages = []
    for _ in range(3):
        tensors = operands(6)
        CALLS[name](bitsieve, *tensors)
        storages += [weakref.ref(x.untyped_storage()) for x in tensors]
    del tensors
    for generation in range(3):  # The interpreter leaves cycles, and the youngest go soonest.
        if any(storage() is not None for storage in storages):
            gc.collect(generation)
    assert all(storage() is None for storage in storages)


def test_the_cache_holds_no_tensor_that_was_passed_as_a_size(bitsieve):
    x, mask, _ = operands(6)
    for value in (2, 2, 2, 3):
        size = torch.tensor(value, device=DEVICE)
        assert len(bitsieve.masked_select_static(x, mask, size=size)[0]) == value
        alive, size = weakref.ref(size), None
        assert alive() is None
