// The images for which a term was published as a suggestion, less those that were decided since.
// Requires $term.
:param term => "tiger";
:param top => 100;

MATCH (i:Image)-[s:SUGGESTED]->(t:Term {key: $term})
WHERE NOT EXISTS { MATCH (i)-[:HAS_TERM|REJECTED]->(t) }
RETURN i.id AS image, s.confidence AS confidence
ORDER BY confidence DESC, image
LIMIT $top;
