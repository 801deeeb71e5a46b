// The regions that the most others link to.
// A hub's terms leak into many captions, so a wrong tag on its image does the most harm.
:param top => 20;

MATCH (:Region)-[:NEAR]->(r:Region)
WITH r, count(*) AS links
MATCH (i:Image)-[:HAS_REGION]->(r)
RETURN r.id AS region, i.id AS image, r.modality AS modality, links
ORDER BY links DESC, region
LIMIT $top;
