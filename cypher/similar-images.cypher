// The images that were published as similar to an image.
// Requires $image.
:param image => "safari/0413.jpg";

MATCH (:Image {id: $image})-[s:SIMILAR_TO]->(i:Image)
RETURN i.id AS image, s.score AS score
ORDER BY score DESC, image;
