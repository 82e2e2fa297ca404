"""One declaration an operator, from which all of its tracks follow."""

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
from .schema import Schema, StoredFlag
from .tracks import DISPATCHED, RECORDED, Track

Arguments = ParamSpec("Arguments")


class Operator(Generic[Arguments, Tensors, Result]):
    """A registered operator with results of its own: it changes and aliases no argument.

    Exported programs store `name` and `schema`, so a schema only ever gains defaulted arguments.
    Everywhere else, arguments come tensors first and options second, each in the schema's order.

    Args:
        prepare: the launcher, `prepare(*tensors, *options) -> run`. Its types are the operator's.
        fake: gives empty results, for the same arguments.
        derivative: of the first result, if there is one.
        batch: a faster rule for `vmap` than a loop; see `batching`.
        late: an option that `bind` may get as None, and that `run` then takes after the tensors.
        contiguous: the tensors whose strides the kernels do not read. Any other layout is copied,
            since even one that an operator made can come back otherwise from a saved-tensor hook.
        flag: an argument that only the schema has.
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
        flag: StoredFlag | None = None,
    ) -> None:
        self.schema, self.fake = Schema(name, schema, flag), fake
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
        """Start to compile what `registered` would launch for tensors like these meta ones."""
        tensors, options = self.schema.split(arguments)
        self._prepare(*tensors, *options)((), *tensors)

    def _prepare(self, *arguments: Any) -> Run[..., Result]:
        given = ((place, arguments[place]) for place in self._contiguous)
        if not (strided := [place for place, x in given if not (x is None or x.is_contiguous())]):
            return self._launcher(*arguments)
        return with_copies(self._launcher, strided, arguments)

    def _prepare_dispatched(self, track: Track, *arguments: Any) -> Run[..., Result]:
        """An exported program skips the functions' checks, and a launch trusts every address."""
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
        # These outrank custom_op's own kernel, which drops tangents and refuses torch.func.
        kernel: Callable[..., Any] = fallthrough_kernel
        if derivative:
            kernel = autograd_kernel(self, self.registered, self.schema, derivative)
        for key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
            library.impl(self.registered, kernel, key, with_keyset=bool(derivative))
