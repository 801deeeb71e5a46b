// The terms of the images that have a region in a blob.
// A blob's id is its clustering, then ':' and its number or token.
// Requires $blob.
:param blob => "gmeans:0";
:param top => 20;

MATCH (:Blob {id: $blob})<-[:IN_BLOB]-(:Region)<-[:HAS_REGION]-(i:Image)
WITH DISTINCT i
MATCH (i)-[:HAS_TERM]->(t:Term)
RETURN t.name AS term, count(i) AS images
ORDER BY images DESC, term
LIMIT $top;
