"""Choosing a placement and an order."""
