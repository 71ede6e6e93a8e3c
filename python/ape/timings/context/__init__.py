"""Timing each step among the steps that surround it in a call."""
