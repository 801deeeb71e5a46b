// The images that have a term, and where each tag came from.
// Requires $term.
:param term => "tiger";
:param top => 100;

MATCH (i:Image)-[h:HAS_TERM]->(:Term {key: $term})
RETURN i.id AS image, h.origin AS origin
ORDER BY image
LIMIT $top;
