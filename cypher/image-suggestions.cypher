// The published suggestions for an image, less those that were decided since.
// Requires $image.
:param image => "safari/0413.jpg";

MATCH (i:Image {id: $image})-[s:SUGGESTED]->(t:Term)
WHERE NOT EXISTS { MATCH (i)-[:HAS_TERM|REJECTED]->(t) }
RETURN t.name AS term, s.confidence AS confidence
ORDER BY confidence DESC, term;
