"""Selection by mask: one plan, and the copies that read it."""
