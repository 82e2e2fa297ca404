"""Bitmask compaction, and the packing of its masks."""
