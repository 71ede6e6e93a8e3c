"""Calling functions in other processes."""
