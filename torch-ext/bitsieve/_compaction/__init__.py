"""Bitmask compaction, and the packing of its masks."""

from .bits import pack_bits, unpack_bits
from .compact import compaction

__all__ = ["compaction", "pack_bits", "unpack_bits"]
