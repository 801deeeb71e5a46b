"""Changing a collection: following sources, storing decisions, and writing tags back."""
