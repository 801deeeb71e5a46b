// Paths to draw: from an image, through the images published as similar, to their terms.
// Requires $image.
:param image => "safari/0413.jpg";
:param top => 40;

MATCH path = (:Image {id: $image})-[s:SIMILAR_TO]->(other:Image)-[:HAS_TERM]->(t:Term)
RETURN path
ORDER BY s.score DESC, other.id, t.key
LIMIT $top;
