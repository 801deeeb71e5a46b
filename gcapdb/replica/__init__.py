"""A store's revision in memory: reading it, caching it, and writing the next."""
