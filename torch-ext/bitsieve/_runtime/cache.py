"""The one cache. Everything in it can be made again, so the oldest key simply goes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

MAX_KEYS, MAX_ITEMS_PER_KEY = 2048, 8

# Each step on it is atomic, so threads need no lock: at worst two make the same item.
_items: OrderedDict[Hashable, tuple[Any, ...]] = OrderedDict()

recall, clear = _items.get, _items.clear


def remember(key: Hashable, *items: Any) -> None:
    """Keep the first few items under this key."""
    _items[key] = items[:MAX_ITEMS_PER_KEY]
    if len(_items) > MAX_KEYS:
        _items.popitem(False)
