"""Measuring a GPU's limits, and how near ape's kernels come to them."""
