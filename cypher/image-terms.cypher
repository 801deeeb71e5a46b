// An image's terms, each with the number of images that share it.
// Requires $image.
:param image => "safari/0413.jpg";

MATCH (:Image {id: $image})-[h:HAS_TERM]->(t:Term)
WITH t, h.origin AS origin
MATCH (i:Image)-[:HAS_TERM]->(t)
RETURN t.name AS term, origin, count(i) AS images
ORDER BY term;
