// Images with the same content, under different ids.
:param top => 100;

MATCH (i:Image)
WHERE i.digest IS NOT NULL AND i.listed STARTS WITH '{' // as only gcapdb's images do
WITH i.digest AS digest, min(i.id) AS original, count(i) AS copies
WHERE copies > 1
MATCH (twin:Image)
WHERE twin.digest = digest AND twin.id <> original AND twin.listed STARTS WITH '{'
RETURN original AS image, twin.id AS duplicate
ORDER BY image, duplicate
LIMIT $top;
