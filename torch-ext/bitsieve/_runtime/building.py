"""One error for all the ways in which a machine keeps Triton from building what it runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class BuildError(RuntimeError):
    """Its `__cause__` is what Triton raised."""


@contextmanager
def building(what: str) -> Iterator[None]:
    """Triton has no type for these: it passes on what its compilers and the file system raise."""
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
