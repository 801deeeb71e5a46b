// The tagged images that an image's regions link to most often.
// Requires $image.
:param image => "safari/0413.jpg";
:param top => 20;

MATCH (:Image {id: $image})-[:HAS_REGION]->(:Region)-[n:NEAR]->(:Region)<-[:HAS_REGION]-(i:Image)
WHERE i.id <> $image
RETURN i.id AS image, count(*) AS links, min(n.distance) AS nearest
ORDER BY links DESC, image
LIMIT $top;
