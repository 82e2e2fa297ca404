"""Selection by mask."""
