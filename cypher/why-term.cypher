// Paths to draw: from an image, by its regions' links, through tagged images to a term.
// The nearest links come first. `gcapdb explain` gives each image's share of the score.
// Requires $image and $term.
:param image => "safari/0413.jpg";
:param term => "tiger";
:param top => 12;

MATCH path = (i:Image {id: $image})-[:HAS_REGION]->(:Region)-[n:NEAR]->(:Region)
             <-[:HAS_REGION]-(other:Image)-[:HAS_TERM]->(:Term {key: $term})
WHERE other.id <> i.id
RETURN path
ORDER BY n.rank, n.distance
LIMIT $top;
