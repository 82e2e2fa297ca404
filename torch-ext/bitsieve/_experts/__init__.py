"""The layer around torch's `grouped_mm`, which `moe` and its reference share."""
