"""The questions that a client puts to a collection."""
