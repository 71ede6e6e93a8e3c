"""Turning a placement into the steps that each host takes."""
