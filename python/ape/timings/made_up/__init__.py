"""Timing each distinct node on made-up data, with no weights and no run of the whole graph."""
