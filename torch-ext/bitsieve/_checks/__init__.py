"""Checks on arguments, which the public functions and their references share."""
