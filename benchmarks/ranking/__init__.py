"""Selection by rank, on random problems."""
