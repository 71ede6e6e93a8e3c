"""The DAG, and what ape asks of the library that a graph came from."""
