"""torch's own sample and error inputs. None exceeds a tile: test_properties.py covers those."""

import pytest
import torch

from .helpers import DEVICE, ON_GPU, assert_same, op_info, settled_topk

NAMES = [
    *("masked_select", "nonzero", "nonzero_static", "masked_scatter"),
    *("gather", "index_select", "index_add", "scatter_add", "topk"),
]

# One worker pays for the import. On a GPU, compiling costs more, so all workers share the tests.
pytestmark = [] if ON_GPU else [pytest.mark.xdist_group("opinfo")]


@pytest.fixture(params=NAMES)
def info(request):
    return op_info(request.param)


def call(package, info, sample):
    result = getattr(package, info.name)(sample.input, *sample.args, **sample.kwargs)
    return settled_topk(sample.input, result, *sample.args) if info.name == "topk" else result


def on_cpu(value):
    if isinstance(value, tuple):
        return tuple(map(on_cpu, value))
    return value.cpu() if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize("contiguous", [True, False])
def test_samples_in_every_dtype(bitsieve, impl, info, contiguous):
    dtypes = info.supported_dtypes("cpu") | info.supported_dtypes("cuda")
    assert len(dtypes) >= (9 if info.name == "topk" else 12)
    for turn, dtype in enumerate(sorted(dtypes, key=str)):
        samples = list(info.sample_inputs(DEVICE, dtype))
        if impl is bitsieve and not ON_GPU and len(samples) > 20:
            samples = samples[turn % 7 :: 7]  # the interpreter is slow, so dtypes take turns
        assert samples
        for sample in samples:
            got = call(impl, info, sample if contiguous else sample.noncontiguous())
            assert_same(on_cpu(got), call(torch, info, sample.transform(on_cpu)))


def test_errors(impl, info, launches):
    if info.error_inputs_func is None:
        pytest.skip("torch has no error inputs for this")
    errors = list(info.error_inputs(DEVICE))
    assert errors
    for error in errors:  # the types are torch's, and the messages our own
        with pytest.raises(error.error_type):
            call(impl, info, error.sample_input)
    assert not launches
