"""Gather along a dim, and its transpose."""
