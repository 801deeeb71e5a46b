"""Questions put to a graph, beyond a plain caption."""
