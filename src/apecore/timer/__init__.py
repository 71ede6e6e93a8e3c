"""Timing GPU and CPU code. docs/timing.md draws the method."""
