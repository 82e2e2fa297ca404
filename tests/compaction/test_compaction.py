from types import SimpleNamespace

import pytest
import torch

from ..helpers import (
    DTYPES,
    LAYOUTS,
    as_bytes,
    assert_same,
    far_apart,
    from_bytes,
    gradients,
    randint,
    randn,
    random_bits,
    tensor,
)


def problem(rows, k, words=4):
    """Some of the indices are negative, and some lie past the mask."""
    yi = randint(-8, 32 * words + 8, rows, k, dtype=torch.int32)
    return randn(rows, k), yi, randint(-(2**31), 2**31, rows, words, dtype=torch.int32)


def kept_columns(yi, bitmask):
    """The meaning in plain Python: for each row, the columns that survive and then -1s."""
    columns = []
    for indices, words in zip(yi.tolist(), bitmask.tolist()):
        flags = {i for i in indices if 0 <= i < 32 * len(words) and words[i // 32] >> i % 32 & 1}
        kept = [column for column, index in enumerate(indices) if index in flags]
        columns.append(kept + [-1] * (len(indices) - len(kept)))
    return tensor(columns, torch.int64).view(yi.shape)


def expected(yv, yi, bitmask, sentinel=-1, fill=-1):
    columns = kept_columns(yi, bitmask)
    return tuple(
        x.gather(1, columns.clamp(min=0)).masked_fill(columns < 0, rest)
        for x, rest in ((yv, fill), (yi, sentinel))
    )


@pytest.mark.kernels_ci
def test_worked_example(impl):
    yv = tensor([[0.5, 0.25, 0.125], [1.0, 2.0, 3.0]])
    yi = tensor([[3, 0, 2], [-1, 31, 32]])
    bitmask = tensor([0b1100, -(2**31)], torch.int32)
    for compaction in (impl.compaction, impl.compaction_torch):
        values, indices = compaction(yv, yi, bitmask)
        assert values.tolist() == [[0.5, 0.125, -1], [2, -1, -1]]
        assert indices.tolist() == [[3, 2, -1], [31, -1, -1]]


@pytest.mark.parametrize(
    ("rows", "k"),
    [(1100, 1), (301, 3), (301, 4), (141, 6), (141, 8), (77, 10), (41, 22), (19, 50), (3, 512),
     (3, 1301), (0, 4), (4, 0)],
)  # fmt: skip
def test_any_k(impl, rows, k):
    arguments = problem(rows, k)
    assert_same(impl.compaction(*arguments), expected(*arguments))


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_move_bit_for_bit(impl, dtype):
    _, yi, bitmask = problem(70, 6)
    yv, columns = random_bits(70, 6, dtype=dtype), kept_columns(yi, bitmask)[..., None]
    moved = as_bytes(yv).take_along_dim(columns.clamp(min=0), 1).masked_fill(columns < 0, 0)
    assert_same(impl.compaction(yv, yi, bitmask, fill_value=0)[0], from_bytes(moved, dtype))


@pytest.mark.parametrize("dtype", [torch.int16, torch.int64])
def test_index_dtypes(impl, dtype):
    yv, yi, bitmask = problem(70, 6)
    yi = yi.to(dtype)
    yi[0, :2] = tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max])
    yi[1, 0] = 2**32 if dtype == torch.int64 else 0
    bitmask[:2] = -1
    assert_same(impl.compaction(yv, yi, bitmask), expected(yv, yi, bitmask))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(impl, layout):
    arguments = problem(141, 6)
    result = impl.compaction(*map(layout, arguments))
    assert_same(result, expected(*arguments))
    assert all(x.is_contiguous() for x in result)


def test_offsets_past_32_bits(bitsieve):
    yv, yi, bitmask = problem(3, 6)
    yv, yi = yv.to(torch.int8), yi.short()
    assert_same(
        bitsieve.compaction(far_apart(yv), far_apart(yi), bitmask), expected(yv, yi, bitmask)
    )


def test_bitmask_forms(impl):
    yv, yi, words = problem(70, 6)
    flags = impl.unpack_bits(words, 128)
    for form in (
        words.view(torch.uint32),
        words.long() + (5 << 32),
        flags,
        (flags.to(torch.uint8) * 2).view(torch.bool),
        torch.cat([words, words]),
        SimpleNamespace(storage=SimpleNamespace(data=words)),
    ):
        assert_same(impl.compaction(yv, yi, form), expected(yv, yi, words))
    for shared in (words[:1], flags[:1]):
        assert_same(impl.compaction(yv, yi, shared), expected(yv, yi, words[:1].expand(70, -1)))
    assert_same(impl.compaction(yv, yi, words[:, 0]), expected(yv, yi, words[:, :1]))
    assert_same(impl.compaction(yv, yi, words[:, :0]), expected(yv, yi, words[:, :0]))


@pytest.mark.parametrize(("sentinel", "fill"), [(7, None), (1, -torch.inf), (-1, 0.0), (-1, -0.0)])
def test_sentinel_and_fill(impl, sentinel, fill):
    arguments = problem(20, 6)
    want = expected(*arguments, sentinel, sentinel if fill is None else fill)
    assert_same(impl.compaction(*arguments, sentinel, fill_value=fill), want)


@pytest.mark.parametrize(("rows", "k"), [(141, 6), (2, 700)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex128])
def test_gradient(impl, rows, k, dtype):
    yv, yi, bitmask = problem(rows, k)
    assert_same(
        gradients(lambda v: impl.compaction(v, yi, bitmask)[0], yv.to(dtype)),
        gradients(lambda v: expected(v, yi, bitmask)[0], yv.to(dtype)),
    )


@pytest.mark.parametrize("k", [4, 257])
def test_all_true_bytes_are_equal(impl, k):
    yi, flags = tensor([range(k)]) % 4, tensor([[1, 0, 255, 2]], torch.uint8).view(torch.bool)
    kept = [i for i in range(k) if i % 4 != 1]
    assert impl.compaction(tensor([range(k)]), yi, flags)[0][0, : len(kept)].tolist() == kept


def test_bad_arguments(impl, launches):
    yv, yi, bitmask = problem(5, 4)
    for error, message, arguments in [
        (ValueError, "too few rows: got 4, but needs 5", (yv, yi, bitmask[:4])),
        (ValueError, "too few rows: got 1", (yv, yi, bitmask[:1, 0])),
        (ValueError, "one shape", (yv, yi[:, :3], bitmask)),
        (ValueError, "one shape", (yv[0], yi[0], bitmask)),
        (ValueError, "bitmask must be words", (yv, yi, bitmask[:, 0] > 0)),
        (TypeError, "yi must be int16", (yv, yi.float(), bitmask)),
        (TypeError, "bitmask must be int32", (yv, yi, bitmask.short())),
        (TypeError, "bitmask must be a Tensor", (yv, yi, 5)),
        (TypeError, "sentinel must be an int", (yv, yi, bitmask, 0.5)),
        (RuntimeError, "sentinel must be a value", (yv, yi.short(), bitmask, 2**15)),
        (RuntimeError, "with no fill_value", (yv.half(), yi, bitmask, 2**20)),
        (RuntimeError, "yi must be on the same device", (yv, yi.to("meta"), bitmask)),
    ]:
        with pytest.raises(error, match=message):
            impl.compaction(*arguments)
    assert not launches


def test_the_two_surprises_that_the_docs_warn_of(impl):
    values, columns = tensor([[False, False, False]]), tensor([[0, 1, 2]])
    attention_mask = tensor([[1, 0, 1]])  # as words, only flags 0 and 64 are set
    padded, kept = impl.compaction(values, columns, attention_mask)
    assert kept.tolist() == [[0, -1, -1]] and padded.tolist() == [[False, True, True]]
    assert impl.Selection(attention_mask.bool()).compact(columns).tolist() == [[0, 2, 0]]
