"""From sources to stored images, or to queries."""
