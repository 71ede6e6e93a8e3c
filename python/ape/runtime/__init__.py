"""Executing a plan's steps."""
