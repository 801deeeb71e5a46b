// The terms with the most images.
:param top => 20;

MATCH (i:Image)-[:HAS_TERM]->(t:Term)
WHERE i.listed STARTS WITH '{' // as only gcapdb's images do
RETURN t.name AS term, count(i) AS images
ORDER BY images DESC, term
LIMIT $top;
