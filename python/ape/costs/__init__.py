"""Measured costs, and the files that hold them."""
