"""Programs that are drawn from every spelling and its near misses give eager torch's results."""

import os
import random

import pytest
import torch

from ..helpers import LAYOUTS, ON_GPU, deterministic, randint
from . import spellings
from .compare import assert_like_eager, compiled, whole_numbers

pytestmark = pytest.mark.framework

PROGRAMS = int(os.environ.get("PROGRAMS", 64 if ON_GPU else 12))
TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-6, torch.float16: 0.02, torch.bfloat16: 0.1}
# The dims before the entries' and after it.
SHAPES = [((), (4,)), ((), (2, 3)), ((), ()), ((2,), (3,)), ((3,), ())]
SENDERS, RECEIVERS, EDGES = 5, 7, 19


@pytest.mark.parametrize("number", range(PROGRAMS))
@pytest.mark.usefixtures("graphs")
def test_values_strides_and_gradients(bitsieve, number):
    draw = random.Random(f"{os.environ.get('SEED', 0)} {number}")
    torch.manual_seed(draw.getrandbits(32))

    def mostly(usual, near):
        name, function = draw.choice([*usual.items()] * 3 + [*near.items()])
        print(name)
        return function

    pick = mostly(spellings.PICKS, spellings.NEAR_PICKS)
    weigh = mostly(spellings.PRODUCTS, spellings.NEAR_PRODUCTS)
    reduce = mostly(spellings.SUMS | spellings.REDUCTIONS, spellings.NEAR_REDUCTIONS)
    start = mostly(spellings.BASES, {})
    (before, after), dtype = draw.choice(SHAPES), draw.choice([torch.float32, *TOLERANCES])
    dim, heads = len(before), after[: draw.randrange(max(len(after), 1))]
    trains, is_dynamic, repeats = (draw.random() < chance for chance in (0.8, 0.3, 0.2))
    print(f"{before=} {after=} {dtype=} {heads=} {trains=} {is_dynamic=} {repeats=}")

    def program(x, w, whole, base, ends):
        w = w[(..., *[None] * (len(after) - len(heads)))]
        messages = weigh(pick(x, dim, ends[0]), w, whole)
        return reduce(start(base), dim, ends[1], messages.to(dtype))

    x, whole, base = (
        whole_numbers(*before, count, *after, dtype=dtype) for count in (SENDERS, EDGES, RECEIVERS)
    )
    w = whole_numbers(EDGES, *heads, dtype=dtype)
    # The last receivers get nothing.
    ends = randint(0, SENDERS, 2, EDGES, dtype=draw.choice([torch.int64, torch.int32]))
    inputs = [draw.choice([torch.clone, *LAYOUTS])(each) for each in (x, w, whole)]
    inputs += base, draw.choice([torch.clone, *LAYOUTS])(ends)
    ours = compiled(bitsieve, program, fullgraph=True, dynamic=is_dynamic)
    with deterministic(repeats and reduce not in spellings.NEVER_DETERMINISTIC):
        assert_like_eager(ours, program, *inputs, trains=trains, tolerance=TOLERANCES[dtype])
