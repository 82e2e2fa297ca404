"""Unchanged torch code, with `accelerate()` off and on."""
