"""The time and memory of a whole graph on one machine, as its own library runs it."""
