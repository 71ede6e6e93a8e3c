"""Timing transfers, by their size."""
