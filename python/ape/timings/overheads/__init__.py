"""Timing the runtime's own work."""
