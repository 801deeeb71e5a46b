// Paths to draw: the pairs of terms that were published as most closely related.
:param top => 60;

MATCH path = (a:Term)-[r:RELATED_TO]->(b:Term)
RETURN path
ORDER BY r.score DESC, a.key, b.key
LIMIT $top;
