"""The timing functions of the original APE (2012)."""
