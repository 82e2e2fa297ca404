"""Trying one of torch's calls on our kernels, and the reasons to hand it back to torch instead."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor

from .._internals import is_in_place
from .._runtime import INTERPRETED
from .._runtime.building import BuildError
from .._runtime.override import Attempt
from .._wins import rules as wins
from .operands import bare
from .table import Row

# Our argument checks raise these. torch then gets the call, and accepts it or raises its own error.
_REFUSALS = RuntimeError, IndexError, TypeError, ValueError
# A function raises these before it writes, so torch can still take the call. In the interpreter
# that includes the RuntimeError that launchers raise where a GPU would assert.
_SETBACKS = RuntimeError if INTERPRETED else torch.OutOfMemoryError

_reported: set[type] = set()


class Builds:
    """Remembers a failed build. A switch then stops trying, since each failure is slow."""

    def __init__(self) -> None:
        self.have_failed = False

    def fail(self, error: BuildError) -> None:
        """Warn once for each kind of cause, however many switches a program opens."""
        self.have_failed = True
        if (cause := type(error.__cause__)) not in _reported:
            _reported.add(cause)
            warnings.warn(f"bitsieve's switch hands all calls back to torch. {error}", stacklevel=1)


def attempt(row: Row, always: bool, builds: Builds) -> Attempt:
    """Return the `Attempt` for one row of the table. With `always`, it ignores `row.wins`."""
    is_faster = wins.always if always else row.wins
    writes = is_in_place(row.operator)

    def is_refused(operands: list[Any] | None, keywords: dict[str, Any]) -> bool:
        """After an exception: whether the arguments are to blame for it, and not our code."""
        if operands is None:
            return True
        try:
            row.check(*operands, **keywords)
        except _REFUSALS:
            return True
        return False

    def wanted(*arguments: Any) -> bool:
        try:
            return not builds.have_failed and is_faster(*arguments)
        except BuildError as error:
            builds.fail(error)
        except Exception:
            # `wins` gets unchecked arguments, so it may raise on bad ones. On good ones it is a
            # bug.
            if not is_refused(bare(arguments, writes), {}):
                raise
        return False

    def run(*arguments: Any, **keywords: Any) -> Tensor | None:
        if not (operands := bare(arguments, writes)):
            return None
        try:
            result = row.run(*operands, **keywords)
        except BuildError as error:
            builds.fail(error)
            return None
        except Exception as error:
            if isinstance(error, _SETBACKS) or is_refused(operands, keywords):
                return None
            raise
        return arguments[0] if writes and result is not None else result

    return Attempt(wanted, run)
