"""Inputs as users have them, and exact comparison."""

import contextlib
import math
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parent.parent
ON_GPU = torch.cuda.is_available()
INTERPRETED = not ON_GPU and all(map(find_spec, ("triton", "numpy")))
RUNS_KERNELS = ON_GPU or INTERPRETED  # It is false only under the Hub's runner.
DEVICE = "cuda" if ON_GPU else "cpu"

# One size for the one-launch path, and one that crosses tiles and a group and ends off their edges.
SMALL, LARGE = 1003, 19_001

DTYPES = [
    *(torch.bool, torch.uint8, torch.int16, torch.uint32, torch.int64),
    *(torch.float8_e4m3fn, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
]


def slow(*values):
    """A test's parameters that only a GPU can afford."""
    return pytest.param(*values, marks=pytest.mark.gpu)


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def randint(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype, device=DEVICE)


def random_mask(*shape, density=0.5):
    return torch.rand(shape, device=DEVICE) < density


def random_bits(*shape, dtype):
    """Any bit pattern: NaN payloads, subnormals, and bool bytes other than 0 and 1."""
    raw = randint(0, 256, math.prod(shape) * dtype.itemsize, dtype=torch.uint8)
    return raw.view(dtype).view(shape)


def as_bytes(x):
    """Return `x` with a last dim for each element's bytes, which torch can move in any dtype."""
    x = x.detach().resolve_conj().resolve_neg()
    return x.unsqueeze(-1).as_strided((*x.shape, 1), (*x.stride(), 1)).view(torch.uint8)


def from_bytes(raw, dtype):
    return raw.contiguous().view(dtype).squeeze(-1)


def assert_same(actual, expected):
    """Equal in shape, dtype, device and every bit. Tuples are compared item by item."""
    if isinstance(expected, (tuple, list)):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair)
        return
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.device == expected.device
    assert torch.equal(as_bytes(actual), as_bytes(expected))


def assert_equal(actual, expected):
    """Equal as numbers, where all NaNs are alike and so are both zeros."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def padded(rows, size, fill):
    return torch.cat(
        [rows[:size], rows.new_full((max(size - len(rows), 0), *rows.shape[1:]), fill)]
    )


def compacted(x, mask, size, fill, side):
    """`Selection.compact`, one row at a time."""
    rows, entry_shape = math.prod(mask.shape[:-1]), x.shape[mask.ndim :]
    x, masks = x.reshape(rows, mask.shape[-1], *entry_shape), mask.reshape(rows, mask.shape[-1])
    turn = (lambda row: row.flip(0)) if side == "right" else (lambda row: row)
    results = [turn(padded(turn(row[keep]), size, fill)) for row, keep in zip(x, masks)]
    return torch.cat([x.flatten(0, 1)[:0], *results]).view(*mask.shape[:-1], size, *entry_shape)


def settled_topk(x, result, k, dim=-1, largest=True, sorted=True):
    """What torch promises of a top-k: its values, and indices that point to them."""
    both = result.values, x.gather(dim, result.indices)
    return both if sorted else tuple(values.sort(dim).values for values in both)


def _misaligned(x):
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


def _sliced(x):
    return x.new_empty([size + 3 for size in x.shape])[tuple(slice(2, -1) for _ in x.shape)].copy_(
        x
    )


def _stepped(x):
    return x.new_empty((*x.shape, 2))[..., 1].copy_(x)


def _transposed(x):
    backwards = tuple(reversed(range(x.ndim)))
    return x.permute(backwards).contiguous().permute(backwards)


# Each returns the same values, laid out differently.
LAYOUTS = [_misaligned, _sliced, _stepped, _transposed]


def far_apart(x):
    """Return `x` with 2^30 elements between its rows. The gaps are never touched."""
    strides = (2**30, *x.contiguous().stride()[1:])
    return torch.empty_strided(x.shape, strides, dtype=x.dtype, device=DEVICE).copy_(x)


def gradients(function, *inputs):
    """The gradients of a fixed, uneven weighting of the result. Small integers sum exactly."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    result = function(*leaves)
    weights = torch.arange(result.numel(), device=DEVICE) % 7 + 1
    return torch.autograd.grad(result, leaves, weights.view(result.shape).to(result.dtype))


@contextlib.contextmanager
def deterministic(mode=True):
    torch.use_deterministic_algorithms(mode)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def op_info(name):
    from torch.testing._internal import common_utils
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.opinfo import core

    # It reads the source of every frame, in search of a unittest case: half of these tests' time.
    common_utils.extract_test_fn = core.extract_test_fn = lambda: None
    return next(info for info in op_db if info.full_name == name)


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def run_python(*arguments, interpret=not ON_GPU, paths=(), **options):
    """Run a fresh interpreter, which inherits LOCAL_KERNELS, and can also import from `paths`."""
    env = {**os.environ, "TRITON_INTERPRET": str(int(interpret)), **options.pop("env", {})}
    paths = *map(str, paths), env.get("PYTHONPATH"), str(ROOT / "tests" / "child")
    env |= {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "OMP_NUM_THREADS": "1"}
    options.setdefault("cwd", ROOT)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=540, **options)


def torchrun(ranks, *arguments, **options):
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    env = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", **options.pop("env", {})}
    done = run_python(*launcher, f"--nproc-per-node={ranks}", *arguments, env=env, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
