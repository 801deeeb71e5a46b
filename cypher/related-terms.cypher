// The terms that were published as related to a term.
// Requires $term.
:param term => "tiger";

MATCH (:Term {key: $term})-[r:RELATED_TO]->(t:Term)
RETURN t.name AS term, r.score AS score
ORDER BY score DESC, term;
