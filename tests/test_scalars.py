"""Sizes and fill values, in every form that a program has them."""

import numpy as np
import pytest
import torch

from .helpers import assert_same, randn, tensor
from .runtime.test_transforms import compiled, exported

FLOAT4 = torch.float4_e2m1fn_x2

# Each pads two elements of `x` with one fill.
PADDING = {
    "compaction": lambda b, x, fill: b.compaction(
        x[None, :2], tensor([[0, 1]]), tensor([1]), fill_value=fill
    )[0][0],
    "gather": lambda b, x, fill: b.gather(x, 0, tensor([0, -1]), fill_value=fill),
    "masked_select_static": lambda b, x, fill: b.masked_select_static(
        x[:1], tensor([True]), size=2, fill_value=fill
    )[0],
    "take": lambda b, x, fill: b.Selection(tensor([True])).take(x[:1], size=2, fill_value=fill),
}


def ones(dtype):
    return tensor([1.0, 1.0]).to(dtype)


@pytest.mark.parametrize("name", PADDING)
def test_fills_that_a_dtype_holds(impl, name):
    for dtype, fill, want in [
        (torch.uint8, np.int64(-1), 255),
        (torch.uint32, -1.0, 2**32 - 1),
        (torch.uint64, -1, 2**64 - 1),
        (torch.uint64, 2**64 - 2, 2**64 - 2),
        (torch.int64, -(2**63), -(2**63)),
        (torch.int16, np.float32(3), 3),
        (torch.bool, 2**70, True),
        (torch.bool, np.True_, True),
        (torch.float32, 2**70, 2.0**70),
        (torch.bfloat16, -(2**70), -(2.0**70)),
        (torch.complex128, 2**70, 2.0**70),
        (torch.float8_e8m0fnu, 4, 4.0),
    ]:
        assert PADDING[name](impl, ones(dtype), fill).tolist() == [1, want], (dtype, fill)


@pytest.mark.parametrize("name", PADDING)
def test_fills_that_it_does_not(impl, launches, name):
    for dtype, fill in [
        (torch.float8_e8m0fnu, -1),
        (torch.float8_e8m0fnu, -0.5),
        (torch.uint8, np.int64(-2)),
        (torch.int64, 2**63),
        (torch.int32, float("nan")),
        (torch.float32, 2**200),
        (torch.float64, 10**400),
    ]:
        with pytest.raises(RuntimeError, match=f"fill_value must be a value that {dtype} can hold"):
            PADDING[name](impl, ones(dtype), fill)
    assert set(launches) <= {"_pack"}  # which makes the Selection


def test_the_default_sentinel_does_not_fill_an_unsigned_float(impl):
    with pytest.raises(RuntimeError, match="sentinel, with no fill_value, must be a value"):
        impl.compaction(ones(torch.float8_e8m0fnu)[None], tensor([[0, 1]]), tensor([1]))


def padding_with(package, x, number):
    mask, ids = x > 0, (x[:, None] > 0).long()
    selection = package.Selection(mask)
    return (
        package.gather(x, 0, ids[:, 0] - 1, fill_value=number),
        *package.compaction(x[:, None], ids, ids, number),
        package.masked_select_static(x, mask, size=number, fill_value=number)[0],
        package.nonzero_static(mask, size=number, fill_value=number),
        selection.take(x, size=number, fill_value=number),
        selection.indices(size=number, fill_value=number),
        package.unpack_bits(ids, number),
        *package.moe.plan(ids, 2, capacity=number),
    )


def test_a_symbolic_size_as_a_size_and_a_fill(impl):
    def call(x):
        return padding_with(impl, x, x.shape[0])

    program = exported(call, randn(5), dynamic_shapes=(({0: torch.export.Dim.DYNAMIC},),))
    whole = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    whole(randn(5))
    with torch.compiler.set_stance("fail_on_recompile"):
        for x in (randn(7), randn(12)):
            assert_same((program(x), whole(x)), (call(x), call(x)))


def test_numpy_scalars_in_a_whole_graph(impl):
    x, three = randn(5), np.int64(3)
    want = padding_with(impl, x, 3)
    assert_same(padding_with(impl, x, three), want)
    assert_same(compiled(lambda x: padding_with(impl, x, three))(x), want)
    assert_same(compiled(lambda x: padding_with(impl, x, np.int64(3)))(x), want)
    assert_same(exported(lambda x: padding_with(impl, x, three), x)(x), want)


def _padded_by_each_function(impl, x, fill):
    nothing, beyond = tensor([[False]]), tensor([[9]])
    selection = impl.Selection(nothing)
    return [
        impl.masked_select_static(x, nothing, fill_value=fill)[0],
        selection.take(x, size=1, fill_value=fill),
        selection.compact(x, fill_value=fill),
        impl.gather(x, 0, beyond, fill_value=fill),
        impl.Index(beyond, 1).take(x, fill_value=fill),
        impl.compaction(x, beyond, nothing, fill_value=fill)[0],
    ]


@pytest.mark.parametrize(
    ("dtype", "fill", "byte"),
    [
        *((FLOAT4, *pair) for pair in [(0, 0), (0.0, 0), (-0.0, 0x88), (1, 0x22), (-6, 0xFF)]),
        *((FLOAT4, *tie) for tie in [(2.5, 0x44), (3.5, 0x66)]),
        *((torch.bits8, 0, 0), (torch.uint4, 0.0, 0)),
    ],
)
def test_dtypes_that_torch_cannot_fill(impl, dtype, fill, byte):
    x = tensor([[0x5A]], torch.uint8).view(dtype)
    for result in _padded_by_each_function(impl, x, fill):
        assert result.dtype == dtype and result.view(torch.uint8).item() == byte
    assert impl.Selection(tensor([True])).take(x).view(torch.uint8).item() == 0x5A


def test_float4_is_padded_in_compiled_code(impl):
    def pad(x):
        return impl.Selection(tensor([False])).compact(x, fill_value=-1.5)

    result = torch.compile(pad, fullgraph=True, backend="aot_eager")(
        tensor([1]).byte().view(FLOAT4)
    )
    assert result.view(torch.uint8).item() == 0xBB


@pytest.mark.parametrize(("dtype", "fill"), [(FLOAT4, 6.5), (FLOAT4, torch.nan), (torch.bits8, 1)])
def test_what_those_dtypes_cannot_hold(impl, dtype, fill):
    with pytest.raises(RuntimeError, match="can hold"):
        _padded_by_each_function(impl, tensor([[0]], torch.uint8).view(dtype), fill)
