"""Mixture-of-experts routing: choosing, sorting and moving."""
