"""Timing each distinct node on its own."""
