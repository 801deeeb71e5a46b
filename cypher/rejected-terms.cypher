// The terms that were rejected for the most images.
:param top => 20;

MATCH (i:Image)-[:REJECTED]->(t:Term)
RETURN t.name AS term, count(i) AS rejections
ORDER BY rejections DESC, term
LIMIT $top;
