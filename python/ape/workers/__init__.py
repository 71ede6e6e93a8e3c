"""Processes that do the measuring, and the hardware that they find."""
