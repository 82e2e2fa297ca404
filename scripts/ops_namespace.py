"""Stands in for the `_ops.py` that kernel-builder generates, in wheels and local builds."""

import re

# Each copy of the package has its own module name, so several can share a process.
_NAMESPACE = re.sub(r"\W", "_", __package__ or "")


def add_op_namespace_prefix(op_name: str) -> str:
    return f"{_NAMESPACE}::{op_name}"
