"""Every statement that the Neo4j store runs."""

SCHEMA = [
    f"CREATE CONSTRAINT gcapdb_{label.lower()} IF NOT EXISTS "
    f"FOR (n:{label}) REQUIRE n.{key} IS UNIQUE"
    for label, key in {
        "Collection": "application",
        "Image": "id",
        "Term": "key",
        "Region": "id",
        "Blob": "id",
    }.items()
] + [
    "CREATE INDEX gcapdb_term_name IF NOT EXISTS FOR (n:Term) ON (n.name)",
    "CREATE INDEX gcapdb_image_digest IF NOT EXISTS FOR (n:Image) ON (n.digest)",
    "CREATE INDEX gcapdb_image_fingerprint IF NOT EXISTS FOR (n:Image) ON (n.fingerprint)",
    "CREATE INDEX gcapdb_archived IF NOT EXISTS FOR (n:Archived) ON (n.application, n.key)",
    # No constraint, which would bind other people's Facet nodes too.
    "CREATE INDEX gcapdb_facet IF NOT EXISTS FOR (n:Facet) ON (n.application, n.name, n.value)",
]

_OURS = "MATCH (c:Collection {application: 'gcapdb'})"
# Writing takes the node's lock, and so waits for a commit that is half visible.
_LOCKED = f"{_OURS} SET c.locked = true REMOVE c.locked WITH c"
_FACET = "Facet {application: 'gcapdb'}"  # a collection of format 1 may share the label
_ARCHIVED = "Archived {application: 'gcapdb', key: key}"
_UNUSED_TERM = """NOT (n)--() AND n.about IS NULL AND n.aliases IS NULL
    AND NOT coalesce(true IN [n.added, n.muted, n.unmuted, n.category], false)"""

HEADER = f"""{_OURS}
    RETURN c {{.uuid, .format, .revision, .settings, .fit, .pending, .journal,
        muting: coalesce(c.muting, '[]'), linked: coalesce(c.linked, '')}}, c.lease"""
WAIT_FOR_COMMIT = f"{_LOCKED} RETURN c.revision"
FOREIGN_LABELS = """
    MATCH (n:Image|Term|Region|Blob|Collection) WHERE coalesce(n.application, '') <> 'gcapdb'
        AND NOT EXISTS { (c:Collection {application: 'gcapdb'}) WHERE c.uuid IS NOT NULL }
    RETURN labels(n) LIMIT 1"""

# First come, first served: by polling alone, a long job would get the lease again and again.
# `queue` has a "token expiry" for each waiter, which it renews with every try.
TAKE_LEASE = """
    MERGE (c:Collection {application: 'gcapdb'}) SET c.locked = true REMOVE c.locked
    WITH c, $lease + ' ' + toString(timestamp() + $patience) AS own
    WITH c, own, [x IN [x IN coalesce(c.queue, [])
            | CASE WHEN x STARTS WITH $lease THEN own ELSE x END]
        WHERE toInteger(split(x, ' ')[1]) > timestamp()] AS alive
    WITH c, own, CASE WHEN own IN alive THEN alive ELSE alive + own END AS queue
    WITH c, own, queue, coalesce(c.lease = $lease, false)
        OR (queue[0] = own AND (c.lease IS NULL OR c.expires < timestamp())) AS granted
    WITH c, granted, [x IN queue WHERE x <> own OR NOT granted] AS queue
    SET c.queue = CASE WHEN queue <> [] THEN queue END
    WITH c WHERE granted
    SET c.lease = $lease, c.expires = timestamp() + $duration RETURN true"""
LEAVE_QUEUE = f"""{_LOCKED}
    WITH c, [x IN c.queue WHERE NOT x STARTS WITH $lease] AS queue
    SET c.queue = CASE WHEN queue <> [] THEN queue END"""
LEASED_REVISION = f"{_OURS} WHERE c.lease = $lease RETURN c.revision"
RENEW_LEASE = f"""{_LOCKED} WHERE c.lease = $lease
    SET c.expires = timestamp() + $duration RETURN c.revision"""
END_LEASE = f"""{_LOCKED} WHERE c.lease = $lease
    REMOVE c.lease, c.expires WITH c WHERE c.uuid IS NULL DELETE c"""

TERMINATE = """
    SHOW TRANSACTIONS YIELD transactionId AS id, metaData WHERE metaData.gcapdb = $token
    TERMINATE TRANSACTIONS id YIELD message RETURN message"""

SET_HEADER = f"{_OURS} SET c += $header, c.expires = timestamp() + $duration"
SET_SCALING = f"{_OURS} SET c.scaling = $scaling"
DROP_VERDICTS = """
    UNWIND $rows AS id MATCH (:Image {id: id})-[v:HAS_TERM|REJECTED]->(t:Term)
    DELETE v RETURN DISTINCT t.key"""
DROP_IMAGES = """
    UNWIND $rows AS id MATCH (i:Image {id: id})
    OPTIONAL MATCH (i)-[:HAS_REGION]->(r:Region) DETACH DELETE r, i"""
DROP_REGIONS = "MATCH (:Image)-[:HAS_REGION]->(r:Region) DETACH DELETE r"
DROP_UNUSED_TERMS = f"UNWIND $rows AS key MATCH (n:Term {{key: key}}) WHERE {_UNUSED_TERM} DELETE n"
DROP_FACETS = f"""
    UNWIND $rows AS id MATCH (:Image {{id: id}})-[has:HAS_FACET]->(f:{_FACET})
    DELETE has RETURN DISTINCT elementId(f)"""
DROP_UNUSED_FACETS = """
    UNWIND $rows AS id MATCH (f:Facet) WHERE elementId(f) = id AND NOT (f)--() DELETE f"""
DROP_UNUSED_BLOBS = "MATCH (b:Blob {clustering: 'given'}) WHERE NOT (b)--() DELETE b"
PUT_IMAGES = """
    UNWIND $rows AS row MERGE (i:Image {id: row.id}) ON CREATE SET i.stamp = $stamp SET i += row"""
PUT_TERMS = "UNWIND $rows AS row MERGE (t:Term {key: row[0]}) ON CREATE SET t.name = row[1]"
PUT_RECORDS = "UNWIND $rows AS row MERGE (t:Term {key: row.key}) SET t += row"
PUT_FACETS = """
    UNWIND $rows AS row MATCH (i:Image {id: row[0]})
    MERGE (f:Facet {application: 'gcapdb', name: row[1], value: row[2]})
    CREATE (i)-[:HAS_FACET]->(f)"""
DROP_UNDO = f"{_OURS}-[:HAS_UNDO]->(u:Undo) WHERE u.number IN $rows DETACH DELETE u"
PUT_UNDO = f"""{_OURS} UNWIND $rows AS row
    CREATE (c)-[:HAS_UNDO]->(:Undo {{number: row[0], entry: row[1]}})"""
DROP_ARCHIVED = f"UNWIND $rows AS key MATCH (a:{_ARCHIVED}) DETACH DELETE a"
PUT_ARCHIVED = f"""
    UNWIND $rows AS row WITH row[0] AS key, row[1] AS entry
    CREATE (a:{_ARCHIVED}) SET a.entry = entry"""
_PAIRS = "UNWIND $rows AS row MATCH (i:Image {id: row[0]}) MATCH (t:Term {key: row[1]})"
PUT_TAGS = f"{_PAIRS} CREATE (i)-[:HAS_TERM {{origin: row[2]}}]->(t)"
PUT_REJECTIONS = f"{_PAIRS} CREATE (i)-[:REJECTED]->(t)"
PUT_REGIONS = """
    UNWIND $rows AS row MATCH (i:Image {id: row[0]})
    CREATE (i)-[:HAS_REGION]->
        (:Region {id: row[1], modality: row[2], vector: row[3], box: row[4], token: row[5]})"""
PUT_TOKENS = """
    UNWIND $rows AS row MATCH (r:Region {id: row[0]})
    MERGE (b:Blob {id: row[1]}) ON CREATE SET b.clustering = 'given' CREATE (r)-[:IN_BLOB]->(b)"""
DROP_OTHER_BLOBS = (
    "MATCH (b:Blob) WHERE b.clustering <> 'given' AND NOT b.id IN $ids DETACH DELETE b"
)
PUT_BLOBS = "UNWIND $rows AS row MERGE (b:Blob {id: row.id}) SET b += row"
DROP_LINKS = """
    UNWIND $rows AS id MATCH (r:Region {id: id})-[old:NEAR|IN_BLOB]->()
    WHERE old:NEAR OR r.token IS NULL DELETE old"""
DROP_MEMBERS = """
    UNWIND $rows AS id MATCH (r:Region {id: id})-[old:IN_BLOB]->()
    WHERE r.token IS NULL DELETE old"""
PUT_LINKS = """
    UNWIND $rows AS row MATCH (r:Region {id: row[0]})
    UNWIND range(1, size(row[1])) AS rank MATCH (other:Region {id: row[1][rank - 1]})
    CREATE (r)-[:NEAR {rank: rank, distance: row[2][rank - 1]}]->(other)"""
PUT_MEMBERS = """
    UNWIND $rows AS row MATCH (r:Region {id: row[0]})
    UNWIND row[1] AS id MATCH (b:Blob {id: id}) CREATE (r)-[:IN_BLOB]->(b)"""

# The rows come collected in one list, which the driver decodes much faster than many records.
THESE_IMAGES = "UNWIND $ids AS id MATCH (i:Image {id: id})"
IDS = "MATCH (i:Image) WHERE i.id IS :: STRING NOT NULL RETURN collect(i.id)"
IDS_WITH = """
    UNWIND $digests AS digest CALL (digest) {
        MATCH (i:Image {digest: digest}) RETURN i
        UNION ALL MATCH (i:Image {fingerprint: digest}) RETURN i
    } RETURN collect(DISTINCT i.id)"""
IMAGE_ROWS = f"""
    RETURN collect([i.id,
        [i.path, i.width, i.height, i.bytes, i.mtime, i.digest, toStringOrNull(i.taken),
            i.fingerprint, i.turn, i.sketch, i.ctime, i.inode],
        [(i)-[v:HAS_TERM|REJECTED]->(t:Term) | [coalesce(t.name, t.key), type(v), v.origin]],
        [(i)-[:HAS_FACET]->(f:{_FACET}) | [f.name, f.value]],
        i.listed, i.written, i.erased, i.withdrawn, i.serial,
        i.seen, i.ignored, i.given, i.pair, i.stamp])"""
REGION_ROWS = """
    MATCH (i)-[:HAS_REGION]->(r:Region) WHERE left(r.id, size(i.id) + 1) = i.id + '#'
    RETURN collect([r.id, r.modality, r.vector, r.box, r.token])"""
LINK_ROWS = """
    MATCH (i)-[:HAS_REGION]->(r:Region) CALL (r) {
        MATCH (r)-[n:NEAR]->(other:Region) WITH n, other ORDER BY n.rank
        RETURN collect(other.id) AS near, collect(coalesce(toFloat(n.distance), -1.0)) AS distances
    }
    WITH r, near, distances, [(r)-[:IN_BLOB]->(b:Blob) WHERE r.token IS NULL | b.id] AS blobs
    WHERE near <> [] OR blobs <> []
    RETURN collect([r.id, near, distances, blobs])"""
TERMS = "MATCH (t:Term) RETURN collect(properties(t))"
UNDO_LOG = f"""{_OURS}-[:HAS_UNDO]->(u:Undo)
    WITH u ORDER BY u.number DESC LIMIT $last RETURN u.number, u.entry"""
ARCHIVE = "MATCH (a:Archived {application: 'gcapdb'}) RETURN a.key, a.entry"
ARCHIVED = f"UNWIND $keys AS key MATCH (a:{_ARCHIVED}) RETURN a.key, a.entry"
BLOBS = "MATCH (b:Blob) RETURN b.id, b.clustering, b.centre"
SCALING = f"{_OURS} RETURN c.scaling"
COUNTS = """
    RETURN COUNT { (:Image) }, COUNT { (i:Image) WHERE (i)-[:HAS_TERM]->() }, COUNT { (:Region) },
        COUNT { (t:Term) WHERE ()-[:HAS_TERM]->(t) }, COUNT { ()-[:NEAR]->() }, COUNT { (:Blob) }"""

# For each kind of damage that an edit by hand can do: how to find it as `n`, and how to repair it.
DAMAGE = {
    "images have no id": (
        "MATCH (n:Image) WHERE n.id IS NULL OR NOT n.id IS :: STRING NOT NULL",
        "SET n.id = coalesce(toStringOrNull(n.id), n.path, elementId(n))",
    ),
    "regions belong to no image": (
        """MATCH (n:Region) WHERE NOT EXISTS {
            (i:Image)-[:HAS_REGION]->(n)
            WHERE n.id STARTS WITH i.id AND substring(n.id, size(i.id)) =~ '#[0-9]{1,9}' }""",
        "DETACH DELETE n",
    ),
    "tokens are not tied to their blob": (
        "MATCH (n:Region) WHERE n.token IS NOT NULL AND NOT (n)-[:IN_BLOB]->()",
        """MERGE (b:Blob {id: 'given:' + n.token}) SET b.clustering = 'given'
            CREATE (n)-[:IN_BLOB]->(b)""",
    ),
    "tags have no origin": (
        """MATCH (:Image)-[n:HAS_TERM]->(:Term)
            WHERE NOT coalesce(n.origin, '') IN ['file', 'user', 'accepted']""",
        "SET n.origin = 'user'",
    ),
    "tags are there twice": (
        """MATCH (i:Image)-[v:HAS_TERM]->(t:Term) WITH i, t, tail(collect(v)) AS spare
            UNWIND spare AS n""",
        "DELETE n",
    ),
    "terms are on no image": (f"MATCH (n:Term) WHERE {_UNUSED_TERM}", "DELETE n"),
    "facets are on no image": (f"MATCH (n:{_FACET}) WHERE NOT (n)--()", "DELETE n"),
    "terms have no name": (
        "MATCH (n:Term) WHERE n.name IS NULL OR NOT n.name IS :: STRING NOT NULL",
        "SET n.name = coalesce(toStringOrNull(n.name), toStringOrNull(n.key), elementId(n))",
    ),
}
TERM_KEYS = "MATCH (t:Term) WHERE t.name IS :: STRING NOT NULL RETURN elementId(t), t.key, t.name"
REKEY_TERM = """
    MATCH (old:Term) WHERE elementId(old) = $element
    MERGE (t:Term {key: $key}) ON CREATE SET t += old {.*, key: $key}
    FOREACH (v IN [(:Image)-[v:HAS_TERM]->(old) | v] | FOREACH (i IN [startNode(v)] |
        MERGE (i)-[new:HAS_TERM]->(t) ON CREATE SET new.origin = coalesce(v.origin, 'user')))
    FOREACH (i IN [(i:Image)-[:REJECTED]->(old) | i] | MERGE (i)-[:REJECTED]->(t))
    DETACH DELETE old"""
