"""torch's own samples, error inputs and gradient checks, with the switch taking all that it can."""

import re
from functools import partial

import pytest
import torch

from ..helpers import DEVICE, ON_GPU, assert_same, op_info, settled_topk
from .compare import compare

# OpInfo's name for each operator, and the switch's.
NAMES = {
    **{name: name for name in ("masked_select", "masked_scatter", "nonzero", "gather")},
    **{name: name for name in ("index_select", "index_add", "scatter_add", "index_put")},
    **{f"scatter_reduce.{op}": "scatter_reduce" for op in ("sum", "mean", "amax", "amin")},
    "__getitem__": "index",
    "topk": "topk",
}

# Without a GPU, one worker pays for the import. With one, many share the compiling.
pytestmark = [pytest.mark.framework, *([] if ON_GPU else [pytest.mark.xdist_group("opinfo")])]
SHARES = 4 if ON_GPU else 1


@pytest.fixture(params=NAMES)
def info(request):
    return op_info(request.param)


def whole(x):
    """Small integers, so that sums are exact."""
    if torch.is_tensor(x) and x.is_complex():
        return torch.view_as_complex(torch.view_as_real(x).round())
    return x.round() if torch.is_tensor(x) and x.is_floating_point() else x


@pytest.mark.parametrize("share", range(SHARES))
def test_samples_in_every_dtype(bitsieve, info, share):
    dtypes, taken = sorted(info.supported_dtypes(DEVICE), key=str), 0
    assert len(dtypes) >= (9 if info.name in ("scatter_reduce", "topk") else 12)
    # A zero may have either sign, in a sum or among ties.
    by_value = info.name in ("index_add", "scatter_add", "scatter_reduce", "index_put", "topk")
    check = partial(torch.testing.assert_close, rtol=0, atol=0) if by_value else assert_same
    for turn, dtype in enumerate(dtypes[share::SHARES]):
        samples = list(info.sample_inputs(DEVICE, dtype))
        if not ON_GPU:  # the interpreter is slow, so dtypes take turns
            samples = samples[turn % len(samples) :: len(dtypes)]
        for sample in samples:
            sample = sample if dtype is torch.complex32 else sample.transform(whole)
            for each in (sample, sample.noncontiguous()):
                for variant in filter(None, (info.op, info.inplace_variant)):

                    def call(x, args, kwargs, variant=variant):
                        result = variant(x, *args, **kwargs)
                        return settled_topk(x, result, *args) if info.name == "topk" else result

                    calls = compare(bitsieve, call, each.input, each.args, each.kwargs, check=check)
                    taken += calls.get(NAMES[info.full_name], [0])[0]
    assert taken


def test_errors(bitsieve, info):
    if info.error_inputs_func is None:
        pytest.skip("torch has no error inputs for this")
    errors = list(info.error_inputs(DEVICE))
    assert errors
    with bitsieve.accelerate(always=True) as switch:
        for error in errors:
            sample, pattern = error.sample_input, re.compile(error.error_regex)
            with pytest.raises(error.error_type, match=pattern):
                info.op(sample.input, *sample.args, **sample.kwargs)
    assert not any(taken for taken, _ in switch.calls.values())


def test_gradients(bitsieve, info):
    if not info.supports_autograd:
        pytest.skip("it has no gradient")
    samples = list(info.sample_inputs(DEVICE, torch.float64, requires_grad=True))
    options = {"fast_mode": True, "nondet_tol": 1e-12, "check_undefined_grad": ON_GPU}
    with bitsieve.accelerate(always=True) as switch:
        for sample in samples[:: 1 if ON_GPU else 1 + len(samples) // 20]:
            operands = sample.input, *sample.args

            def call(*operands, kwargs=sample.kwargs):
                return info.op(*operands, **kwargs)

            torch.autograd.gradcheck(call, operands, check_forward_ad=True, **options)
            torch.autograd.gradgradcheck(call, operands, **options)
    assert switch.calls[NAMES[info.full_name]][0]
