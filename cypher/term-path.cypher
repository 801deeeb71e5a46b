// The shortest chains of shared images from one term to another.
// A chain alternates terms and images, and has at most three images.
// Requires $term and $other.
:param term => "tiger";
:param other => "beach";
:param top => 5;

MATCH (a:Term {key: $term}), (b:Term {key: $other})
WHERE a <> b
MATCH p = allShortestPaths((a)-[:HAS_TERM*..6]-(b))
WITH [n IN nodes(p) | coalesce(n.name, n.id)] AS steps
RETURN reduce(text = head(steps), step IN tail(steps) | text + " > " + step) AS chain,
       size(steps) / 2 AS images
ORDER BY chain
LIMIT $top;
