// Untagged images whose regions link to a term's images.
// This counts direct links; `gcapdb similar` ranks by the whole walk.
// Requires $term.
:param term => "tiger";
:param top => 20;

MATCH (:Term {key: $term})<-[:HAS_TERM]-(:Image)-[:HAS_REGION]->(r:Region)
MATCH (r)<-[:NEAR]-(:Region)<-[:HAS_REGION]-(i:Image)
WITH i, count(*) AS links
WHERE NOT EXISTS { MATCH (i)-[:HAS_TERM]->(:Term) }
RETURN i.id AS image, links
ORDER BY links DESC, image
LIMIT $top;
