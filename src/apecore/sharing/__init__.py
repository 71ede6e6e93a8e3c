"""Sharing device memory, with no copy, with other libraries and other processes."""
