// The regions that a region links to, nearest first.
// A region's id is its image's id, then '#' and its number.
// Requires $region.
:param region => "safari/0413.jpg#0";

MATCH (:Region {id: $region})-[n:NEAR]->(r:Region)<-[:HAS_REGION]-(i:Image)
RETURN n.rank AS rank, r.id AS region, i.id AS image, n.distance AS distance
ORDER BY rank;
