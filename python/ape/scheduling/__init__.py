"""Plans, and the steps that they are lowered to."""
