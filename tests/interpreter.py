"""How the tests run one launch in Triton's interpreter: confined to its tensors, and sooner."""

import contextlib
import dataclasses
from operator import attrgetter
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder


def _span(tensor):
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.itemsize


@contextlib.contextmanager
def confined_to(arguments):
    """Fail any load or store that leaves the tensors given to the kernel."""
    spans = [_span(x) for x in arguments if isinstance(x, torch.Tensor) and x.numel()]

    def checked(name, pointer_at, mask_at):
        access = getattr(InterpreterBuilder, name)

        def check_then_access(builder, *args, **kwargs):
            pointers = args[pointer_at]
            width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
            stray = pointers.data[np.broadcast_to(args[mask_at].data != 0, pointers.data.shape)]
            for start, stop in spans:
                stray = stray[(stray < start) | (stray + width > stop)]
            assert stray.size == 0, f"{name} outside the kernel's tensors"
            return access(builder, *args, **kwargs)

        return mock.patch.object(InterpreterBuilder, name, check_then_access)

    with (
        checked("create_masked_load", 0, 1),
        checked("create_masked_store", 0, 2),
        checked("create_atomic_rmw", 1, 3),
    ):
        yield


def _remembering(function, key):
    results = {}

    def remembered(argument):
        if (name := key(argument)) not in results:
            results[name] = function(argument)
        return results[name]

    return remembered


_BUILD_TYPE, _BUILD_TENSOR, _FIELDS = tl.block_type.__init__, tl.tensor.__init__, {}


def _copy_type(self, element, shape):
    if (key := (element.name, *map(int, shape))) not in _FIELDS:
        _BUILD_TYPE(self, element, shape)
        _FIELDS[key] = dict(vars(self))
    vars(self).update(_FIELDS[key])


def _copy_tensor(self, handle, type):
    if type.name not in _FIELDS:
        _BUILD_TENSOR(self, None, type)
        _FIELDS[type.name] = dict(vars(self))
    vars(self).update(_FIELDS[type.name], handle=handle)


_BROADCAST = TritonSemantic.broadcast_impl_value


def _broadcast_unless_alike(semantic, left, right):
    """A block's name, such as `<['4', '8'], int32>`, starts with its shape."""
    is_alike = left.type.name.rpartition(",")[0] == right.type.name.rpartition(",")[0]
    return (left, right) if is_alike else _BROADCAST(semantic, left, right)


_MATCH_OPERANDS, _MATCHED = TritonSemantic.binary_op_type_checking_impl, {}


def _match_operands(semantic, left, right, *options, **named):
    """Triton's verdict depends only on the types and the constants, so it is asked for once."""
    key = _kind(left), _kind(right), options, *named.items()
    if (matched := _MATCHED.get(key)) is None:
        matched = _MATCHED[key] = _MATCH_OPERANDS(semantic, left, right, *options, **named)
    return _made_like(semantic, left, matched[0]), _made_like(semantic, right, matched[1])


def _kind(operand):
    return operand.type.name if isinstance(operand, tl.tensor) else (type(operand), repr(operand))


def _made_like(semantic, operand, like):
    if not isinstance(operand, tl.tensor):
        return like
    if operand.dtype.name != like.dtype.name:
        operand = semantic.cast(operand, like.dtype)
    if operand.type.name == like.type.name:
        return operand
    data = np.broadcast_to(operand.handle.data, like.handle.data.shape)
    return tl.tensor(interpreter.TensorHandle(data, operand.handle.dtype), like.type)


@contextlib.contextmanager
def without_idle_work():
    """Spare it repatching `tl`, rebuilding and comparing types, and overflow tests it ignores."""
    patch_language = _remembering(interpreter._patch_lang, lambda fn: "tl" in fn.__globals__)
    numpy_dtype = _remembering(interpreter._get_np_dtype, attrgetter("name"))
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=False)
    with (
        mock.patch.object(interpreter, "_patch_lang", patch_language),
        mock.patch.object(interpreter, "_get_np_dtype", numpy_dtype),
        mock.patch.object(builder, "options", options),
        mock.patch.object(TritonSemantic, "broadcast_impl_value", _broadcast_unless_alike),
        mock.patch.object(TritonSemantic, "binary_op_type_checking_impl", _match_operands),
        mock.patch.object(tl.block_type, "__init__", _copy_type),
        mock.patch.object(tl.tensor, "__init__", _copy_tensor),
    ):
        yield


def spare_every_launch():
    """For a process that has no fixtures."""
    executor = interpreter.GridExecutor
    executor.__call__ = without_idle_work()(executor.__call__)
