"""A trace must give what plain integers would, for every input that meets its conditions."""

import math
import operator
import random

import pytest

ARITHMETIC = [
    *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, min, max),
    lambda a, b: a // (b or 1),
    lambda a, b: a % (b or 3),
    lambda a, b: (1 << a.bit_length()) >> b % 3,
    lambda a, b: -a if a < b * 0.5 else b,
]
COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne


def random_program(seed, inputs):
    chooser, values = random.Random(seed), [*inputs, 0, 1, 2, -1]
    for _ in range(6):
        a, b, c, d = chooser.choices(values, k=4)
        compute, holds = chooser.choice(ARITHMETIC), chooser.choice(COMPARISONS)
        values.append(compute(c, d) if holds(a, b) else c + 1)
    return tuple(values)


def test_random_programs(bitsieve):
    symbolic, served = bitsieve._symbolic, 0
    grid = [(a, b) for a in range(6) for b in range(-2, 5)]
    for seed in range(1000):
        trace, first = symbolic.Trace(), random.Random(seed).choice(grid)
        inputs = trace.symbol("a", first[0], least=0), trace.symbol("b", first[1])
        trace.stop_reading()
        results = symbolic.later(random_program(seed, inputs))
        measure = trace.compile("a, b", first_step=0)
        assert type(measure(*first)) is tuple
        for other in grid:
            if type(sizes := measure(*other)) is tuple:
                assert results(sizes) == random_program(seed, other), (seed, other)
                served += 1
    assert served > 5000


def test_a_symbol_is_fixed_only_on_request(bitsieve):
    symbolic = bitsieve._symbolic
    trace = symbolic.Trace()
    n = trace.symbol("n", 12)
    trace.stop_reading()
    for fixing in (range, int, hash, math.gcd):
        with pytest.raises(TypeError):
            fixing(n)
    assert symbolic.pinned((n // 5, "x")) == (2, "x")
    measure = trace.compile("n", first_step=0)
    assert [type(measure(n)) for n in (9, 10, 14, 15)] == [int, tuple, tuple, int]
    with pytest.raises(AssertionError, match="a run holds a symbol"):
        _ = n > 11
