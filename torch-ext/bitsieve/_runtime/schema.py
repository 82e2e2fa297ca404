"""Converting an operator's arguments between its schema's order and ours, with tensors first."""

from __future__ import annotations

from typing import NamedTuple

from .._internals import parse_schema
from .runs import Values


class StoredBoolean(NamedTuple):
    """A boolean argument that stays in a schema because exported programs pass it.

    If the argument `name` is true, the option called `option` takes `value`.
    """

    name: str
    option: str
    value: object


class Schema:
    """A parsed schema.

    Attributes:
        tensors: the names of the tensor arguments.
        options: the names of the other arguments.
        sizes: the names of the options that are declared as `SymInt`.
    """

    def __init__(self, name: str, text: str, boolean: StoredBoolean | None) -> None:
        parameters = parse_schema(name + text).arguments
        self.name, self._boolean = name.partition("::")[2], boolean
        self._names = [p.name for p in parameters]
        self._defaults = tuple(p.default_value for p in parameters)
        ours = [p for p in parameters if not (boolean and p.name == boolean.name)]
        self.tensors = [p.name for p in ours if "Tensor" in str(p.type)]
        self.options = [p.name for p in ours if p.name not in self.tensors]
        self.sizes = [name for name, kind in _declared(text) if kind.startswith("SymInt")]
        self._tensor_places = [self._names.index(name) for name in self.tensors]
        self._option_places = [self._names.index(name) for name in self.options]

    def split(self, arguments: Values) -> tuple[Values, Values]:
        """Turn what the dispatcher passes, which leaves defaults out, into tensors and options."""
        given = [*arguments, *self._defaults[len(arguments) :]]
        if (boolean := self._boolean) and given[self._names.index(boolean.name)]:
            given[self._names.index(boolean.option)] = boolean.value
        options = [given[place] for place in self._option_places]
        tensors = tuple([given[place] for place in self._tensor_places])
        return tensors, tuple([tuple(x) if type(x) is list else x for x in options])

    def join(self, tensors: Values, options: Values) -> list[object]:
        """The inverse of `split`."""
        named = dict(zip(self.tensors + self.options, tensors + options))
        if boolean := self._boolean:
            named[boolean.name] = named[boolean.option] == boolean.value
        return [named[name] for name in self._names]


def _declared(text: str) -> list[tuple[str, str]]:
    """Each parameter's name and type as written, since torch's parser calls a SymInt an int."""
    parameters = (parameter.split() for parameter in text[1 : text.index(")")].split(","))
    return [(name.partition("=")[0], kind) for kind, name in parameters]
