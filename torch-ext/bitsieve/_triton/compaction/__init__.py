"""Bitmask compaction, and the packing of its masks."""

from .bits import prepare_pack_bits, prepare_unpack_bits
from .compact import prepare_compact, prepare_spread

__all__ = ["prepare_compact", "prepare_pack_bits", "prepare_spread", "prepare_unpack_bits"]
