"""Drawing shapes, layouts and masks for the property tests."""

import math
from typing import NamedTuple

import torch
from hypothesis import strategies as st

from .helpers import DEVICE, ON_GPU, randint, random_bits

# Element counts at which a word, tile, span, group or scan ends. The interpreter affords fewer.
EDGES = [32, 256, 512, 1024, 2048, 4096, 8192, 16384, *([65536, 2**18, 2**20] * ON_GPU)]
DENSITIES = [0.5, 0.0, 1.0, 0.002, 0.05, 0.09, 0.11, 0.17, 0.97]  # some at take's thresholds


class Shapes(NamedTuple):
    """Shapes that differ by multiples of 16 in one dim, and so mostly share compiled kernels."""

    before: tuple
    residue: int
    after: tuple

    def near(self, elements):
        length = round(elements / math.prod(self.before + self.after) / 16) * 16
        return *self.before, abs(length + self.residue), *self.after


@st.composite
def shapes(draw, fewest_dims=1, most_dims=4):
    ndim = draw(st.integers(fewest_dims, most_dims))
    sizes = [2, 1, 3, 7, 16, 33] + ([64, 257, 1031] if ndim == 2 else [])
    others = tuple(draw(st.sampled_from(sizes)) for _ in range(ndim - 1))
    while math.prod(others) > 1100:
        others = 2, *sorted(others)[:-1]
    cut = draw(st.integers(0, ndim - 1))
    return Shapes(others[:cut], draw(st.sampled_from([1, 0, -1, 7])), others[cut:])


class Layout(NamedTuple):
    order: tuple  # of the dims, innermost first
    step: int
    gap: int  # between the innermost runs
    offset: int
    expanded: frozenset

    def of(self, shape, make):
        """Lay `shape` over the flat tensor that `make(n)` returns."""
        strides, stride = [0] * len(shape), self.step
        for place, dim in enumerate(self.order):
            if dim not in self.expanded:
                strides[dim], stride = stride, stride * shape[dim] + self.gap * (place == 0)
        return make(self.offset + stride)[self.offset :].as_strided(shape, strides)

    def bits(self, shape, dtype):
        return self.of(shape, lambda n: random_bits(n, dtype=dtype))

    def integers(self, shape, low, high, dtype):
        return self.of(shape, lambda n: randint(low, high, n).to(dtype))

    def mask(self, shape, density, run):
        def make(n):  # true is any byte but zero
            flags = torch.rand(n // run + 1, 1, device=DEVICE) < density
            return (flags * randint(1, 256, len(flags), run, dtype=torch.uint8)).flatten()

        return self.of(shape, make).view(torch.bool)


@st.composite
def layouts(draw, ndim):
    row_major = tuple(reversed(range(ndim)))
    kind = draw(st.sampled_from(["any", "clean", "offset", "rows"]))
    offset = 0 if kind == "clean" else draw(st.sampled_from([1, 0, 3, 4, 16]))
    if kind != "any":
        constant = row_major[: draw(st.integers(0, ndim - 1))] if kind == "rows" else ()
        return Layout(row_major, 1, 0, offset, frozenset(constant))
    order = tuple(draw(st.permutations(row_major)))
    step, gap = draw(st.sampled_from([1, 2])), draw(st.sampled_from([0, 1, 16]))
    return Layout(order, step, gap, offset, draw(st.frozensets(st.integers(0, 2 * ndim))))


class Round(NamedTuple):
    """What changes from case to case of one drawn problem."""

    elements: int
    density: float
    run: int
    seed: int


rounds = st.builds(
    Round,
    st.builds(
        lambda edge, times, off: max(edge * times + off, 0),
        st.sampled_from(EDGES),
        st.integers(1, 3 if ON_GPU else 2),
        st.sampled_from([0, 0, -16, 16]),
    ),
    st.sampled_from(DENSITIES),
    st.sampled_from([1, 1, 40, 5000]),
    st.integers(0, 2**32),
)
