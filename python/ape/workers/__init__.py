"""The processes that measure and run graphs, and the hardware that they find."""
