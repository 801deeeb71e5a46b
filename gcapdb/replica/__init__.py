"""Between the store and memory: loading, caching, writing and checking a collection."""
