// LadybugDB spells shortest paths and list comprehensions in its own way.
MATCH p = (a:Term {key: $term})-[:HAS_TERM* ALL SHORTEST 1..6]-(b:Term {key: $other})
WHERE a.key <> b.key
WITH list_transform(nodes(p), n -> coalesce(n.name, n.id)) AS steps
RETURN list_to_string(" > ", steps) AS chain, size(steps) / 2 AS images
ORDER BY chain
LIMIT $top;
