"""Declaring an operator once, which registers it with torch and gives it all three tracks."""

from __future__ import annotations

from typing import Any, Callable, Generic, ParamSpec, cast

from torch.library import custom_op, fallthrough_kernel

from .._checks.storage import refuse_freed
from .._internals import parts_of_custom_op
from . import batching
from .calls import entry
from .derivatives import Derivative, autograd_kernel, recorder
from .devices import on_device
from .runs import Result, Run, Tensors, Values, with_copies
from .schema import Schema, StoredBoolean
from .tracks import DISPATCHED, RECORDED, Track

Arguments = ParamSpec("Arguments")


class Operator(Generic[Arguments, Tensors, Result]):
    """A registered operator that returns new tensors: it changes and aliases no argument.

    Exported programs store `name` and `schema`, so a schema only ever gains defaulted arguments.
    Everywhere else, arguments come tensors first and options second, each in the schema's order.

    Args:
        name: the operator's name, with its namespace.
        schema: its signature in torch's notation, without the name.
        prepare: the launcher, `prepare(*tensors, *options) -> run`. mypy checks calls of the
            operator against its types.
        fake: takes the same arguments, and returns empty results for tracing.
        derivative: the derivative of the first result, if it has one.
        batch: a rule for `vmap` that is faster than a loop; see `batching.py`.
        late: the name of an option that may be unknown until the call runs, such as a count. `bind`
            then gets None for it, and `run` takes its value after the tensors.
        contiguous: the names of the tensors that the kernels assume to be contiguous, separated by
            spaces. They are copied if they are not. Even a tensor that an operator made can come
            back from a saved-tensor hook with other strides.
        boolean: an argument that stays in the schema only for exported programs.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        *,
        prepare: Callable[Arguments, Run[Tensors, Result]],
        fake: Callable[..., Any],
        derivative: Derivative | None = None,
        batch: batching.Rule | None = None,
        late: str | None = None,
        contiguous: str = "",
        boolean: StoredBoolean | None = None,
    ) -> None:
        self.schema, self.fake = Schema(name, schema, boolean), fake
        self._launcher: Callable[..., Run[..., Result]] = prepare
        tensors, options = self.schema.tensors, self.schema.options
        self._count = len(tensors)
        self._late = options.index(late) if late else len(options)
        self._contiguous = [tensors.index(name) for name in contiguous.split()]

        sizes, names = " ".join(self.schema.sizes), tensors + options
        self.call = entry(self.bind, sizes=sizes, names=names)
        self._launch = entry(self._prepare_dispatched, sizes=sizes, names=names)
        self._record = recorder(self.schema, derivative) if derivative else None
        self._register(name, schema, derivative, batch)

    def __call__(self, *arguments: Arguments.args, **_: Arguments.kwargs) -> Result:
        return self.call(arguments[: self._count], arguments[self._count :])

    def bind(
        self, track: Track, *arguments: Arguments.args, **_: Arguments.kwargs
    ) -> Run[Tensors, Result]:
        """Return the `run` for tensors laid out like these, and for these options."""
        options = arguments[self._count :]
        if track is DISPATCHED:
            return cast(Any, lambda _, *operands: self._dispatch(operands, options))
        run = self._prepare(*arguments)
        return self.recorded(run, options) if track is RECORDED else run

    def recorded(self, run: Run[..., Result], options: Values) -> Run[..., Result]:
        """Return `run` inside a node of autograd's graph, if the operator has a derivative."""
        return self._record(run, options) if self._record else run

    def build_ahead(self, *arguments: Any) -> None:
        """Start to compile the kernels for a call. The arguments are the schema's, on meta."""
        tensors, options = self.schema.split(arguments)
        self._prepare(*tensors, *options)((), *tensors)

    def _prepare(self, *arguments: Any) -> Run[..., Result]:
        given = [place for place in self._contiguous if arguments[place] is not None]
        strided = [place for place in given if not arguments[place].is_contiguous()]
        if not strided:
            return self._launcher(*arguments)
        return with_copies(self._launcher, strided, arguments)

    def _prepare_dispatched(self, track: Track, *arguments: Any) -> Run[..., Result]:
        """Prepare a call that came through the dispatcher, after checking its tensors' memory.

        An exported program skips the public functions' checks, and a launch trusts every address.
        """
        refuse_freed(tensors := arguments[: self._count])
        devices = {str(x.device) for x in tensors if x is not None}
        if len(devices) > 1:
            raise RuntimeError(f"tensors must be on one device, got {sorted(devices)}")
        return self._prepare(*arguments)

    def _dispatch(self, operands: Values, options: Values) -> Any:
        tensors, late = operands[: self._count], operands[self._count :]
        options = options[: self._late] + late + options[self._late + len(late) :]
        return self.registered(*self.schema.join(tensors, options))

    def _register(
        self, name: str, schema: str, derivative: Derivative | None, batch: batching.Rule | None
    ) -> None:
        def launch(*arguments: Any) -> Any:
            tensors, options = self.schema.split(arguments)
            device = next(x for x in tensors if x is not None).get_device()
            return on_device(device, self._launch, tensors, options)

        def fake(*arguments: Any) -> Any:
            tensors, options = self.schema.split(arguments)
            return self.fake(*tensors, *options)

        definition = custom_op(name, launch, mutates_args=(), schema=schema)
        definition.register_fake(fake)
        definition.register_vmap(batching.vmap_kernel(self, self.schema, self.fake, batch))
        self.registered, library = parts_of_custom_op(definition)
        # Kernels for these keys take precedence over `custom_op`'s own autograd kernel, which drops
        # tangents and refuses torch.func.
        kernel: Callable[..., Any] = fallthrough_kernel
        if derivative:
            kernel = autograd_kernel(self, self.registered, self.schema, derivative)
        for key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
            library.impl(self.registered, kernel, key, with_keyset=bool(derivative))
