"""The `ape` command."""
