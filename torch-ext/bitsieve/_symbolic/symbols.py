"""Sizes that remember how they were computed, so that later calls can compute them again.

A launcher is written for plain integers, and is given `Symbol`s. Its arithmetic on them becomes
formulas, and each of its comparisons a condition. For `tiles(n, 256) if n > 1 else 0` on 1000:

    if not (1 < v0): return 1
    v2 = v0 + 255
    v3 = v2 // 256

Any other `n` that meets the conditions would have been prepared in the same way, checks included.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Callable, NamedTuple, TypeVar, cast

# The numbers that a `run` needs for one call: a value for each `later` in its `prepare`.
Sizes = tuple[Any, ...]
T = TypeVar("T")

_NAMES = re.compile(r"\bv\d+")
# Even where each batch has new sizes, a model's layers repeat them. So each compiled trace caches
# its results for this many recent sizes.
_RECENT_SIZES = 8
# The right operand with which each operation leaves its left operand unchanged.
_NEUTRAL = {"*": 1, "//": 1, "+": 0, "-": 0, "|": 0, "<<": 0, ">>": 0}


class Step(NamedTuple):
    """One line of a trace: the assignment `name = formula`, or a condition if `name` is None."""

    name: str | None
    formula: str


class Trace:
    """A record of what one `prepare` computed from its sizes, and which comparisons it made."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._symbols: dict[str, Symbol] = {}
        self._conditions: set[str] = set()
        self._wanted: list[Any] = []
        self._reading_steps = 0
        self._is_compiled = False
        self._constants: dict[str, Any] = {"inf": math.inf}

    def constant(self, value: Any) -> str:
        """Return a name by which formulas can refer to `value`."""
        self._constants[name := f"constant{len(self._constants)}"] = value
        return name

    def variable(self, formula: str) -> str:
        """Return a name for the formula's value, which is computed only if something needs it."""
        self._add(Step(name := f"v{len(self.steps)}", formula))
        return name

    def stop_reading(self) -> None:
        """Mark the end of the steps that read the call's arguments.

        Later steps may use only variables, and only hashable ones, since their results are cached.
        """
        self._reading_steps = len(self.steps)

    def symbol(self, formula: str, value: Any, least: float = -math.inf) -> Any:
        """Return the symbol for a formula, which is `value` in this call and never below `least`.

        The same formula gives the same symbol, so most equalities need no condition.
        """
        if formula not in self._symbols:
            self._symbols[formula] = Symbol(self, self.variable(formula), value, least)
        return self._symbols[formula]

    def require(self, condition: str) -> None:
        if condition not in self._conditions:
            self._conditions.add(condition)
            self._add(Step(None, condition))

    def ask(self, question: str, answer: bool) -> bool:
        """Require later calls to give the same answer, and return it."""
        self.require(question if answer else f"not ({question})")
        return answer

    def want(self, value: Any) -> int:
        """Add a value to those that the compiled trace returns, and give its place in `Sizes`."""
        self._wanted.append(value)
        return len(self._wanted) - 1

    def compile(self, parameters: str, first_step: int) -> Callable[..., Any]:
        """Return a function that gives `Sizes`, or the number of the first step that fails.

        It takes the conditions before `first_step` as met.
        """
        reading = range(self._reading_steps)
        computing = range(self._reading_steps, len(self.steps))
        sizes = f"({''.join(f'{self._spelled(value)}, ' for value in self._wanted)})"
        arithmetic = self._lines(computing, first_step, sizes)

        # The arithmetic is cached by just those variables that it uses.
        used = set(_NAMES.findall(" ".join(arithmetic)))
        read = self.steps[: self._reading_steps]
        given = ", ".join(name for name, _ in read if name and name in used)
        compute = self.constant(lru_cache(_RECENT_SIZES)(self._define(given, arithmetic)))
        self._is_compiled = True
        return self._define(parameters, self._lines(reading, first_step, f"{compute}({given})"))

    def _spelled(self, value: Any) -> str:
        """Python source for a symbol, a constant, or a tuple of those."""
        if isinstance(value, Symbol):
            return value.name
        if _has_symbols(value):
            return f"({', '.join(map(self._spelled, value))},)"
        return self.constant(value)

    def _lines(self, numbers: range, first_step: int, result: str) -> list[str]:
        """The conditions among these steps, and the variables that something needs."""
        lines, needed = [f"return {result}"], set(_NAMES.findall(result))
        for number in reversed(numbers):
            name, formula = self.steps[number]
            if name in needed:
                lines.append(f"{name} = {formula}")
            elif name is None and number >= first_step:
                lines.append(f"if not ({formula}): return {number}")
            else:
                continue
            needed.update(_NAMES.findall(formula))
        return lines[::-1]

    def _define(self, parameters: str, lines: list[str]) -> Callable[..., Any]:
        exec("\n    ".join([f"def measure({parameters}):", *lines]), self._constants)
        return self._constants.pop("measure")

    def _add(self, step: Step) -> None:
        # A `run` that held a symbol would silently compute with the sizes of its first call.
        assert not self._is_compiled, "a run holds a symbol: pass it through `later`"
        self.steps.append(step)


def _arithmetic(sign: str, apply: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Return the two methods for an operation such as "+": `__add__`, and `__radd__`."""
    neutral = _NEUTRAL.get(sign)

    def compute(trace: Trace, left: Any, right: Any) -> Any:
        left, right = _simplest(left), _simplest(right)
        if sign in ("+", "*", "|") and not isinstance(left, Symbol):
            left, right = right, left
        if type(right) is int and right == neutral:
            return left
        value = apply(_value(left), _value(right))
        is_constant = not (isinstance(left, Symbol) or isinstance(right, Symbol))
        if is_constant or (sign == "*" and type(right) is int and right == 0):
            return value
        least, operands_least = -math.inf, (_bounds(left)[0], _bounds(right)[0])
        if sign != "-" and min(operands_least) >= 0:
            least = apply(*operands_least) if sign in ("+", "*") else 0
        return trace.symbol(f"{_name(left)} {sign} {_name(right)}", value, least)

    return (
        lambda symbol, other: compute(symbol.trace, symbol, other),
        lambda symbol, other: compute(symbol.trace, other, symbol),
    )


class Symbol:
    """Stands for a number. Comparing it gives a plain bool, and leaves a condition in its trace.

    It has no `__index__`, so `range` or `math.gcd` raises on it, and cannot use its value without
    leaving a condition. Call `pinned` to get the value.

    Attributes:
        value: the number in the call that is being prepared.
        least, most: the bounds that earlier conditions imply, which make many later ones needless.
    """

    __slots__ = ("least", "most", "name", "trace", "value")

    def __init__(self, trace: Trace, name: str, value: Any, least: float) -> None:
        self.trace, self.name, self.value = trace, name, value
        self.least, self.most = least, math.inf

    __add__, __radd__ = _arithmetic("+", operator.add)
    __sub__, __rsub__ = _arithmetic("-", operator.sub)
    __mul__, __rmul__ = _arithmetic("*", operator.mul)
    __truediv__, __rtruediv__ = _arithmetic("/", operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv)
    __mod__, __rmod__ = _arithmetic("%", operator.mod)
    __and__, __rand__ = _arithmetic("&", operator.and_)
    __or__, __ror__ = _arithmetic("|", operator.or_)
    __lshift__, __rlshift__ = _arithmetic("<<", operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(">>", operator.rshift)

    def __neg__(self) -> Any:
        return 0 - self

    def bit_length(self) -> Any:
        if self.least == self.most:
            return self.value.bit_length()
        return self.trace.symbol(f"{self.name}.bit_length()", self.value.bit_length(), least=0)

    def __lt__(self, other: Any) -> bool:
        return _is_less(self.trace, self, other)

    def __gt__(self, other: Any) -> bool:
        return _is_less(self.trace, other, self)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, (Symbol, int, float)):
            return False
        (least, most), answer = _bounds(other), self.value == _value(other)
        is_known = (
            self.most < least or most < self.least or self.least == self.most == least == most
        )
        if is_known or self.name == _name(other):
            return answer
        self.trace.ask(f"{self.name} == {_name(other)}", answer)
        if answer and type(self.value) is type(_value(other)):  # They can share formulas.
            self.name, self.least = _name(other), max(self.least, least)
            self.most = min(self.most, most)
        return answer

    def __bool__(self) -> bool:
        return self != 0

    def __repr__(self) -> str:
        """An error's message shows the size at hand."""
        return repr(self.value)


def pinned(value: T) -> T:
    """Return a number or a tuple with plain values in place of its symbols.

    This requires later calls to have the same values, so each other value is prepared separately.
    """
    if isinstance(value, Symbol):
        _ = value == value.value
        return value.value
    if _has_symbols(value):
        items: Any = map(pinned, cast(tuple[Any, ...], value))
        return cast(T, getattr(value, "_make", tuple)(items))
    return value


def later(value: T) -> Callable[[Sizes], T]:
    """Return a function that takes a call's `sizes`, and gives `value` as it is for that call.

    This is how a `run` uses a symbol, or a plain tuple that holds symbols.
    """
    symbol = next(_symbols_in(value), None)
    if symbol is None:
        return lambda _: value
    return operator.itemgetter(symbol.trace.want(value))


def _is_less(trace: Trace, left: Any, right: Any) -> bool:
    """Answer `left < right`. Unless their bounds settle it, add a condition and tighten them."""
    answer = _value(left) < _value(right)
    (left_least, left_most), (right_least, right_most) = _bounds(left), _bounds(right)
    if left_most < right_least or left_least >= right_most or _name(left) == _name(right):
        return answer
    trace.ask(f"{_name(left)} < {_name(right)}", answer)
    if type(_value(left)) is type(_value(right)) is int:
        low, high, gap = (left, right, 1) if answer else (right, left, 0)
        if isinstance(low, Symbol):
            low.most = min(low.most, _bounds(high)[1] - gap)
        if isinstance(high, Symbol):
            high.least = max(high.least, _bounds(low)[0] + gap)
    return answer


def _symbols_in(value: Any) -> Iterator[Symbol]:
    if isinstance(value, Symbol):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _symbols_in(item)


def _has_symbols(value: Any) -> bool:
    return next(_symbols_in(value), None) is not None


def _simplest(number: Any) -> Any:
    """A symbol's plain value if its bounds allow no other, and else the argument as it is."""
    is_fixed = isinstance(number, Symbol) and number.least == number.most
    return number.value if is_fixed else number


def _value(number: Any) -> Any:
    return number.value if isinstance(number, Symbol) else number


def _name(number: Any) -> str:
    return number.name if isinstance(number, Symbol) else repr(number)


def _bounds(number: Any) -> tuple[float, float]:
    return (number.least, number.most) if isinstance(number, Symbol) else (number, number)
