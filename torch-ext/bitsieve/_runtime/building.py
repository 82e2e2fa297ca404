"""One error for every reason why Triton may fail to build a kernel or its driver."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class BuildError(RuntimeError):
    """Triton failed to build something. `__cause__` is the exception that it raised."""


@contextmanager
def building(what: str) -> Iterator[None]:
    """Turn any exception in the block into a `BuildError` that names `what` was being built.

    Triton has no exception type for this. It passes on what its compilers or the file system raise.
    """
    try:
        yield
    except Exception as error:
        if "device-side assert" in str(error):
            # An earlier kernel failed. Waiting raises torch's usual error for that.
            torch.cuda.synchronize()
        raise BuildError(
            f"Triton could not build {what}: {type(error).__name__}: {error}\n"
            "It needs a C compiler (set CC), Python's headers, and a folder that it can write to "
            "(set TRITON_CACHE_DIR)."
        ) from error
