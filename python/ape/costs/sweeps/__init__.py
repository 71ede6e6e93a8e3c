"""Profiles at several settings, and those between them."""
