"""Work on a whole collection: checking, copying, rebuilding and publishing it."""
