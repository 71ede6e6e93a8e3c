"""Predicting the time and memory of those steps from a profile's costs."""
