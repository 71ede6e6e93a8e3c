"""Executing steps."""
