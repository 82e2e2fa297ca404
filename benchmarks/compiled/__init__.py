"""Inductor beside `bitsieve.backend`."""
