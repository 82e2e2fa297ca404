"""Selection by index."""
