"""Argument rules, which the families and their references share."""
