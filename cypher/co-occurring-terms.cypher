// The terms that share images with a term.
// `share` is the fraction of the term's images that have the other term too.
// Requires $term.
:param term => "tiger";
:param top => 20;

MATCH (i:Image)-[:HAS_TERM]->(:Term {key: $term})
WITH count(i) AS total
MATCH (:Term {key: $term})<-[:HAS_TERM]-(i:Image)-[:HAS_TERM]->(other:Term)
WHERE other.key <> $term
WITH other.name AS term, total, count(i) AS images
RETURN term, images, 1.0 * images / total AS share
ORDER BY images DESC, term
LIMIT $top;
