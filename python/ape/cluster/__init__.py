"""Machines, groups and links, as data."""
