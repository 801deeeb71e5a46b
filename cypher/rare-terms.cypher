// Terms with few images: misspellings, or subjects that need more examples.
// A term is rare if it has at most $most images.
:param most => 2;
:param top => 100;

MATCH (i:Image)-[:HAS_TERM]->(t:Term)
WHERE i.listed STARTS WITH '{' // as only gcapdb's images do
WITH t.name AS term, count(i) AS images, min(i.id) AS example
WHERE images <= $most
RETURN term, images, example
ORDER BY images, term
LIMIT $top;
