"""GCap: attach the query to the graph, and walk from it with restarts."""

import numpy as np

from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph


class Gcap:
    def __init__(self, graph: Graph, exact: bool = False) -> None:
        self.graph = graph
        self.exact = exact

    def scores(self, queries: Corpus) -> np.ndarray:
        return self.graph.walk.scores(self.graph.attach(queries), exact=self.exact)

    def group_scores(self, queries: Corpus) -> np.ndarray:
        """One walk, which restarts evenly among all the queries."""
        return self.graph.walk.scores(self.graph.attach(queries), exact=self.exact, together=True)[
            0
        ]
