"""Spares each process that a test starts the collector's walks over all that it imports."""

import gc

gc.set_threshold(100_000)
