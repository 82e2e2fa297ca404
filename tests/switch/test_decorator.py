"""`@accelerate()`: the switch is on only while the function runs."""

import asyncio

import pytest
import torch

from ..helpers import tensor
from .test_switch import pick, registered

pytestmark = pytest.mark.framework


@pytest.fixture(autouse=True)
def leaves_torch_as_it_was(bitsieve):
    before = registered(bitsieve)
    yield
    assert registered(bitsieve) == before


def test_each_call_turns_it_on_and_adds_to_its_counts(bitsieve, launches):
    switch = bitsieve.accelerate(["gather"], always=True)

    @switch
    def recurse(depth, *, result):
        """Its words."""
        value = recurse(depth - 1, result=result) if depth else result
        pick()
        return value

    pick()
    assert not launches
    assert [recurse(1, result=7), recurse(0, result=8)] == [7, 8]
    pick()
    assert (len(launches), switch.calls) == (3, {"gather": (3, 0)})
    assert (recurse.__name__, recurse.__doc__) == ("recurse", "Its words.")


def test_an_exception_turns_it_off(bitsieve):
    with pytest.raises(ZeroDivisionError):
        bitsieve.accelerate()(lambda: 1 / 0)()


def test_a_generator_has_it_only_during_its_steps(bitsieve, launches):
    @bitsieve.accelerate(always=True)
    def steps():
        for _ in range(2):
            pick()
            yield len(launches)

    for step, launched in enumerate(steps(), start=1):
        pick()
        assert len(launches) == launched == step


def test_a_coroutine_has_it_until_it_ends(bitsieve, launches):
    @bitsieve.accelerate(always=True)
    async def later():
        await asyncio.sleep(0)
        pick()
        return len(launches)

    waiting = later()
    pick()
    assert asyncio.run(waiting) == 1


def test_around_and_inside_a_compiled_function(bitsieve):
    def select(x):
        return 2 * x[x > 0]

    inside, around = bitsieve.accelerate(always=True), bitsieve.accelerate(always=True)
    functions = (
        torch.compile(inside(select), backend="eager"),
        around(torch.compile(select, backend="eager")),
    )
    assert [function(tensor([-1, 3])).tolist() for function in functions] == [[6], [6]]
    assert inside.calls == around.calls == {"index": (1, 0)}


def test_what_cannot_be_decorated(bitsieve):
    async def stream():
        yield

    for refused in (5, stream):
        with pytest.raises(TypeError, match="decorates a function"):
            bitsieve.accelerate()(refused)
    with pytest.raises(TypeError, match=r"write @accelerate\(\)"):
        bitsieve.accelerate(pick)


def test_a_closed_switch_cannot_be_entered(bitsieve):
    with bitsieve.accelerate() as switch:
        pass
    with pytest.raises(RuntimeError, match="this switch is closed"), switch:
        pass
