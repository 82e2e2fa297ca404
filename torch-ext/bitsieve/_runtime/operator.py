"""One declaration an operator, from which all of its routes follow."""

from __future__ import annotations

from typing import Any, Callable

from torch.library import custom_op, fallthrough_kernel

from .._checks.storage import refuse_freed
from .._internals import parse_schema, parts_of_custom_op
from . import batching
from .calls import Run, Values, entry
from .derivatives import Derivative, autograd_kernel, recorder
from .devices import on_device
from .routes import DISPATCHED, RECORDED, Route


class Operator:
    """A registered operator with results of its own: it changes and aliases no argument.

    Exported programs store `name` and `schema`, so a schema only ever gains defaulted arguments.
    Everywhere else, arguments come tensors first and options second, each in the schema's order.

    Args:
        prepare: the launcher, `prepare(*tensors, *options) -> run(*tensors)`.
        fake: gives empty results, for the same arguments.
        derivative: of the first result, if there is one.
        batch: a faster rule for `vmap` than a loop; see `batching`.
        late: an option that `bind` may get as None, and that `run` then takes after the tensors.
        contiguous: the tensors whose strides the kernels do not read. Any other layout is copied,
            since even one that an operator made can come back otherwise from a saved-tensor hook.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        *,
        prepare: Callable[..., Run],
        fake: Run,
        derivative: Derivative | None = None,
        batch: batching.Rule | None = None,
        late: str | None = None,
        contiguous: str = "",
    ) -> None:
        self.name = name.partition("::")[2]
        self.fake, self.derivative, self._launcher = fake, derivative, prepare
        parameters = parse_schema(name + schema).arguments
        tensors = [p.name for p in parameters if "Tensor" in str(p.type)]
        options = [p.name for p in parameters if p.name not in tensors]
        names = [p.name for p in parameters]
        self.tensor_names, self.option_names = tensors, options
        self._late = options.index(late) if late else len(options)
        self._contiguous = [tensors.index(name) for name in contiguous.split()]
        self._defaults = tuple(p.default_value for p in parameters)
        self._from_schema = [names.index(name) for name in tensors + options]
        self._to_schema = [(tensors + options).index(name) for name in names]

        self.call = entry(self.bind)
        self._launch = entry(self._prepare_dispatched)
        self._record = recorder(self) if derivative else None
        self._register(name, schema, batch)

    def __call__(self, *arguments: Any) -> Any:
        count = len(self.tensor_names)
        return self.call(arguments[:count], arguments[count:])

    def bind(self, route: Route, *arguments: Any) -> Run:
        """Return `run(*tensors)` for tensors laid out like these, and for these options."""
        count = len(self.tensor_names)
        if route is DISPATCHED:
            return lambda *operands: self._dispatch(operands, arguments[count:])
        run = self._prepare(*arguments)
        return self.recorded(run, arguments[count:]) if route is RECORDED else run

    def recorded(self, run: Run, options: Values) -> Run:
        """Return `run` inside a node of autograd's graph, if the operator has a derivative."""
        if (record := self._record) is None:
            return run
        recorded: Any = record(run, options)
        vars(recorded).update(getattr(run, "__dict__", ()))  # such as its `prefetch`
        if fit := getattr(run, "fit", None):
            recorded.fit = lambda *tensors: self.recorded(fit(*tensors), options)
        return recorded

    def split(self, arguments: Values) -> tuple[Values, Values]:
        """Turn what the dispatcher passes, which leaves defaults out, into tensors and options."""
        arguments += self._defaults[len(arguments) :]
        ours = [arguments[i] for i in self._from_schema]
        count = len(self.tensor_names)
        return tuple(ours[:count]), tuple(tuple(x) if type(x) is list else x for x in ours[count:])

    def _prepare(self, *arguments: Any) -> Run:
        given = ((place, arguments[place]) for place in self._contiguous)
        if not (strided := [place for place, x in given if not (x is None or x.is_contiguous())]):
            return self._launcher(*arguments)

        def copied(values: Values) -> list[Any]:
            return [x.contiguous() if place in strided else x for place, x in enumerate(values)]

        run = self._launcher(*copied(arguments))
        return lambda *operands: run(*copied(operands))

    def _prepare_dispatched(self, route: Route, *arguments: Any) -> Run:
        """An exported program skips the functions' checks, and a launch trusts every address."""
        refuse_freed(tensors := arguments[: len(self.tensor_names)])
        devices = {str(x.device) for x in tensors if x is not None}
        if len(devices) > 1:
            raise RuntimeError(f"tensors must be on one device, got {sorted(devices)}")
        return self._prepare(*arguments)

    def _dispatch(self, operands: Values, options: Values) -> Any:
        count = len(self.tensor_names)
        tensors, late = operands[:count], operands[count:]
        ours = tensors + options[: self._late] + late + options[self._late + len(late) :]
        return self.registered(*[ours[i] for i in self._to_schema])

    def _register(self, name: str, schema: str, batch: batching.Rule | None) -> None:
        def launch(*arguments: Any) -> Any:
            tensors, options = self.split(arguments)
            device = next(x for x in tensors if x is not None).get_device()
            return on_device(device, self._launch, tensors, options)

        def fake(*arguments: Any) -> Any:
            tensors, options = self.split(arguments)
            return self.fake(*tensors, *options)

        definition = custom_op(name, launch, mutates_args=(), schema=schema)
        definition.register_fake(fake)
        definition.register_vmap(batching.vmap_kernel(self, batch))
        self.registered, library = parts_of_custom_op(definition)
        # These outrank custom_op's own kernel, which drops tangents and refuses torch.func.
        kernel = autograd_kernel(self) if self.derivative else fallthrough_kernel
        for key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
            library.impl(self.registered, kernel, key, with_keyset=bool(self.derivative))
