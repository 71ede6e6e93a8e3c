"""Measuring nodes and links."""
