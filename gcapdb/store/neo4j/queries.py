"""Every statement that the Neo4j store runs."""

from gcapdb.store.neo4j import ownership as own
from gcapdb.store.neo4j.ownership import MARK
from gcapdb.store.records import MARKS

KEYS = {"Image": "id", "Term": "key", "Region": "id", "Blob": "id"}  # by label
IN_USE = "MATCH (n:{label}) RETURN 1 LIMIT 1"
UNIQUE = "CREATE CONSTRAINT gcapdb_{name} IF NOT EXISTS FOR (n:{label}) REQUIRE n.{key} IS UNIQUE"
INDEX = "CREATE INDEX gcapdb_{name} IF NOT EXISTS FOR (n:{label}) ON (n.{key})"
SCHEMA = [
    UNIQUE.format(name="collection", label="Collection", key="application"),
    INDEX.format(name="term_name", label="Term", key="name"),
    INDEX.format(name="image_digest", label="Image", key="digest"),
    INDEX.format(name="image_fingerprint", label="Image", key="fingerprint"),
    INDEX.format(name="image_added", label="Image", key="gcapdb_added"),
    INDEX.format(name="archived", label="Archived", key="application, n.key"),
    INDEX.format(name="facet", label="Facet", key="application, n.name, n.value"),
]

_OURS = f"MATCH (c:Collection {MARK})"
# Writing takes the node's lock, and so waits for a commit that is half visible.
_LOCKED = f"{_OURS} SET c.locked = true REMOVE c.locked WITH c"
_ARCHIVED = "Archived {application: 'gcapdb', key: key}"
_IMAGES = f"UNWIND $rows AS id MATCH (i:Image {{id: id}}) WHERE {own.image('i')}"
_NODES = "UNWIND $rows AS element MATCH (n) WHERE elementId(n) = element"
_EDGES = "UNWIND $rows AS row MATCH ()-[e]->() WHERE elementId(e) = row[0]"

# The header and the lease

HEADER = f"""{_OURS}
    RETURN c {{.uuid, .format, .revision, .settings, .fit, .pending, .journal,
        muting: coalesce(c.muting, '[]'), linked: coalesce(c.linked, ''),
        published: coalesce(c.published, '')}},
        CASE WHEN c.expires >= timestamp() THEN c.lease END"""
WAIT_FOR_COMMIT = f"{_LOCKED} RETURN c.revision"
LOOKALIKES = f"""
    MATCH (n:Image|Region|Blob) WHERE (n:Image AND {own.image("n")})
        OR (n:Region AND {own.region("n")}) OR (n:Blob AND {own.blob("n")})
    WITH n WHERE NOT EXISTS {{ (c:Collection {MARK}) WHERE c.uuid IS NOT NULL }}
    RETURN labels(n), coalesce(n.id, elementId(n)) LIMIT 1"""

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
LEASED_REVISION = f"{_OURS} WHERE c.lease = $lease RETURN c.revision, c.format"
RENEW_LEASE = f"""{_LOCKED} WHERE c.lease = $lease
    SET c.expires = timestamp() + $duration RETURN c.revision, c.format"""
END_LEASE = f"""{_LOCKED} WHERE c.lease = $lease
    REMOVE c.lease, c.expires WITH c WHERE c.uuid IS NULL DELETE c"""

TERMINATE = """
    SHOW TRANSACTIONS YIELD transactionId AS id, metaData WHERE metaData.gcapdb = $token
    TERMINATE TRANSACTIONS id YIELD message RETURN message"""

SET_HEADER = f"{_OURS} SET c += $header, c.expires = timestamp() + $duration"
SET_SCALING = f"{_OURS} SET c.scaling = $scaling"

# Images and regions

FOREIGN_IMAGES = f"""
    UNWIND $rows AS id MATCH (i:Image {{id: id}}) WHERE NOT coalesce({own.image("i")}, false)
    RETURN id"""
IMAGE_NODES = f"""{_IMAGES} RETURN id, elementId(i),
    [(i)-[:HAS_REGION]->(r:Region) WHERE {own.region("r")} | [r.id, elementId(r)]]"""
SET_IDS = "UNWIND $rows AS row MATCH (n) WHERE elementId(n) = row[0] SET n.id = row[1]"
RESTAMP = f"{_IMAGES} SET i.stamp = $stamp"
_UNLINK = f"""CALL (n) {{
        MATCH (n)-[e:NEAR|IN_BLOB]-(x) WHERE {own.region("x")} OR {own.blob("x")} DELETE e }}"""
UNLINK_REGIONS = f"{_NODES} {_UNLINK}"
_DROP_REGION = f"""{_UNLINK}
    CALL (n) {{ MATCH (n)<-[e:HAS_REGION]-(i:Image) WHERE {own.image("i")} DELETE e }}
    {own.removal("Region", ["id", "box"], relabel=True)}"""
DROP_REGIONS = f"{_NODES} {_DROP_REGION}"
DROP_IMAGES = f"""{_NODES}
    CALL (n) {{ MATCH (n)-[e:{own.PUBLISHED}]-() DELETE e }}
    CALL (n) {{ WITH n WHERE n.embedded IS NOT NULL REMOVE n.embedding, n.embedded }}
    {own.removal("Image", ["id", "digest", "fingerprint"], relabel=True)}"""
REMOVED_IMAGES = """
    MATCH (n:RemovedImage) WHERE n.fingerprint IN $rows OR n.digest IN $rows
    RETURN n.id, elementId(n), n.fingerprint, n.digest"""
RESTORE_IMAGES = """
    UNWIND $rows AS row MATCH (n) WHERE elementId(n) = row[0]
    REMOVE n:RemovedImage SET n.id = row[1], n.stamp = $stamp SET n:Image"""
PUT_IMAGES = """
    UNWIND $rows AS row MERGE (i:Image {id: row.id}) ON CREATE SET i.stamp = $stamp SET i += row"""
_REGION = "r.modality = row[2], r.vector = row[3], r.box = row[4], r.token = row[5]"
PUT_REGIONS = f"""
    UNWIND $rows AS row MATCH (i:Image {{id: row[0]}})
    CREATE (i)-[:HAS_REGION]->(r:Region {{id: row[1]}}) SET {_REGION}"""
SET_REGIONS = f"UNWIND $rows AS row MATCH (r:Region {{id: row[1]}}) SET {_REGION}"
PUT_TOKENS = """
    UNWIND $rows AS row MATCH (r:Region {id: row[0]})
    MERGE (b:Blob {id: row[1]}) SET b.clustering = 'given' CREATE (r)-[:IN_BLOB]->(b)"""

# Terms and facets

VERDICTS = f"""{_IMAGES} MATCH (i)-[v:HAS_TERM|REJECTED]->(t:Term) WHERE {own.verdict("v", "t")}
    RETURN id, elementId(v), type(v), properties(v), coalesce(t.name, t.key), t.key"""
DROP_EDGES = f"{_EDGES} WITH e, endNode(e) AS end DELETE e RETURN DISTINCT elementId(end)"
EXTEND_EDGES = f"{_EDGES} SET e += row[1]"
MARK_TERMS = f"MATCH (t:Term) WHERE t.key IS NOT NULL AND {own.used('t')} SET t += {MARK}"
_RECORD = ", ".join(f".{name}" for name in own.PROPERTIES["Term"])
KEYED_TERMS = f"MATCH (t:Term) WHERE t.key IS :: STRING NOT NULL RETURN t.key, t {{{_RECORD}}}"
RENAME_TERM = f"""
    MATCH (t:Term {{key: $old, application: 'gcapdb'}}) WHERE NOT EXISTS {{
        (i:Image)-[:HAS_TERM|REJECTED]->(t) WHERE {own.image("i")} AND NOT i.id IN $touched }}
    SET t += $new RETURN true"""
PUT_TERMS = f"""
    UNWIND $rows AS row MERGE (t:Term {{key: row[0]}}) ON CREATE SET t += {MARK}
    SET t.name = coalesce(t.name, row[1])"""
PUT_RECORDS = f"""
    UNWIND $rows AS row MERGE (t:Term {{key: row.key}}) ON CREATE SET t += {MARK} SET t += row"""
PUT_VERDICTS = {
    kind: f"""UNWIND $rows AS row MATCH (i:Image {{id: row[0]}}) MATCH (t:Term {{key: row[1]}})
        CREATE (i)-[v:{kind}]->(t) SET v = row[2]"""
    for kind in ("HAS_TERM", "REJECTED")
}
_DROP_TERM = f"""CALL (n) {{ MATCH (n)-[e:{own.PUBLISHED}]-() DELETE e }}
    WITH n WHERE n.application = 'gcapdb' {own.removal("Term", ["application", "key", "name"])}"""
DROP_UNUSED_TERMS = f"""
    UNWIND $rows AS key MATCH (n:Term {{key: key}}) WHERE NOT {own.term("n")}
    {_DROP_TERM}"""
DROP_FACETS = f"""
    UNWIND $rows AS row MATCH (i:Image {{id: row[0]}})-[has:HAS_FACET]->(f:Facet {MARK})
    WHERE {own.image("i")}
        AND (row[1] IS NULL OR (has.application IS NULL AND NOT [f.name, f.value] IN row[1]))
    DELETE has RETURN DISTINCT elementId(f)"""
_FACET = "Facet {application: 'gcapdb', name: row[1][0], value: row[1][1]}"
PUT_FACETS = f"""UNWIND $rows AS row MATCH (i:Image {{id: row[0]}})
    MERGE (f:{_FACET}) MERGE (i)-[e:HAS_FACET]->(f) REMOVE e.application"""
DROP_UNUSED_FACETS = f"{_NODES} AND n:Facet AND NOT {own.shared('Facet')} DELETE n"
DROP_ATTRIBUTES = f"""
    UNWIND $rows AS row MATCH (:Image {{id: row[0]}})-[e:HAS_ATTRIBUTE]->(n:Attribute {MARK})
    WHERE NOT n.name IN row[1] DELETE e {own.removal("Attribute", ["name"])}"""
PUT_ATTRIBUTES = """UNWIND $rows AS row MATCH (i:Image {id: row[0]})
    MERGE (i)-[:HAS_ATTRIBUTE]->(a:Attribute {application: 'gcapdb', name: row[1]})
    SET a.number = row[2], a.text = row[3], a.position = point(row[4])"""

# Links, blobs, the undo log and the archive

_DROP_BLOB = f"""
    CALL (n) {{ MATCH (n)<-[e:IN_BLOB]-(r:Region) WHERE {own.region("r")} DELETE e }}
    {own.removal("Blob", ["id"])}"""
DROP_UNUSED_BLOBS = f"""
    MATCH (n:Blob {{clustering: 'given'}}) WHERE {own.blob("n")}
        AND NOT EXISTS {{ (n)<-[:IN_BLOB]-(r:Region) WHERE {own.region("r")} }} {_DROP_BLOB}"""
DROP_OTHER_BLOBS = f"""
    MATCH (n:Blob) WHERE {own.blob("n")} AND n.clustering <> 'given' AND NOT n.id IN $ids
    {_DROP_BLOB}"""
PUT_BLOBS = "UNWIND $rows AS row MERGE (b:Blob {id: row.id}) SET b += row"
# A row has a region, each link's rank and distance by its end, and the region's blobs. A link that
# stays is not made again, and so keeps what was added to it.
PUT_LINKS = f"""
    UNWIND $rows AS row MATCH (r:Region {{id: row[0]}}) WITH r, row[1] AS links, row[2] AS blobs
    CALL (r, blobs) {{ MATCH (r)-[e:IN_BLOB]->(b:Blob)
        WHERE r.token IS NULL AND {own.blob("b")} AND NOT b.id IN blobs DELETE e }}
    CALL (r, links) {{
        MATCH (r)-[e:NEAR]->(other:Region) WITH other, collect(e) AS twins
        WITH other, twins, links[toStringOrNull(other.id)] AS due
        FOREACH (e IN CASE WHEN due IS NOT NULL THEN twins[..1] END
            | SET e.rank = due[0], e.distance = due[1])
        FOREACH (e IN CASE WHEN due IS NOT NULL THEN twins[1..]
            WHEN {own.region("other")} THEN twins END | DELETE e)
        RETURN collect(other.id) AS had }}
    UNWIND [id IN keys(links) WHERE NOT id IN had] AS id MATCH (other:Region {{id: id}})
    CREATE (r)-[:NEAR {{rank: links[id][0], distance: links[id][1]}}]->(other)"""
PUT_MEMBERS = """
    UNWIND $rows AS row MATCH (r:Region {id: row[0]})
    UNWIND row[1] AS id MATCH (b:Blob {id: id}) MERGE (r)-[:IN_BLOB]->(b)"""
DROP_UNDO = f"""{_OURS}-[e:HAS_UNDO]->(n:Undo) WHERE n.number IN $rows
    DELETE e {own.removal("Undo", [])}"""
PUT_UNDO = f"""{_OURS} UNWIND $rows AS row
    CREATE (c)-[:HAS_UNDO]->(:Undo {{number: row[0], entry: row[1]}})"""
DROP_ARCHIVED = f"UNWIND $rows AS key MATCH (n:{_ARCHIVED}) {own.removal('Archived', [])}"
PUT_ARCHIVED = f"""
    UNWIND $rows AS row WITH row[0] AS key, row[1] AS entry
    CREATE (a:{_ARCHIVED}) SET a.entry = entry"""

# Publishing

SET_PUBLISHED = f"{_OURS} SET c.published = $token"
_FOUND = """RETURN collect([elementId(e), type(e), CASE WHEN a:Term THEN a.key ELSE a.id END,
    CASE WHEN b:Facet THEN [b.name, b.value] WHEN b:Term THEN b.key ELSE b.id END,
    properties(e)])"""
# The edges that may be published. Only the images that are `weighed`, or were, bring their regions.
IMAGES_EDGES = f"""{_IMAGES} CALL (i, id) {{
        MATCH (i)-[e:HAS_TERM|HAS_FACET|SUGGESTED|SIMILAR_TO]->(b)
        WHERE e:HAS_TERM|HAS_FACET OR e.application = 'gcapdb' RETURN i AS a, e, b
        UNION ALL
        MATCH (i)-[held:HAS_REGION]->(r) WHERE $weighed[id] OR held.weight_revision IS NOT NULL
        UNWIND [held] + [(r)-[link:NEAR|IN_BLOB]->() | link] AS e
        RETURN startNode(e) AS a, e, endNode(e) AS b
    }} {_FOUND}"""
TERMS_EDGES = f"MATCH (a:Term)-[e:RELATED_TO {MARK}]->(b) {_FOUND}"
_FROM_IMAGE = f"UNWIND $rows AS row MATCH (a:Image {{id: row[0]}}) WHERE {own.image('a')}"
_ENDS = {
    "SUGGESTED": f"{_FROM_IMAGE} MATCH (b:Term {{key: row[1]}})",
    "SIMILAR_TO": f"{_FROM_IMAGE} MATCH (b:Image {{id: row[1]}}) WHERE {own.image('b')}",
    "RELATED_TO": "UNWIND $rows AS row MATCH (a:Term {key: row[0]}), (b:Term {key: row[1]})",
    "HAS_FACET": f"{_FROM_IMAGE} MERGE (b:{_FACET})",
}
PUBLISH = {
    kind: f"{ends} CREATE (a)-[e:{kind} {MARK}]->(b) SET e += row[2]"
    for kind, ends in _ENDS.items()
}
PUBLISH_VECTORS = f"""{_FROM_IMAGE} SET a.embedded = $revision
    WITH a, row CALL db.create.setNodeVectorProperty(a, 'embedding', row[1])"""
UNPUBLISH_VECTORS = f"{_IMAGES} AND i.embedded IS NOT NULL REMOVE i.embedding, i.embedded"
FOREIGN_VECTORS = """
    MATCH (i:Image) WHERE i.embedding IS NOT NULL AND i.embedded IS NULL RETURN 1 LIMIT 1"""
INDEXES = "SHOW INDEXES YIELD name, type, labelsOrTypes, properties, options"
VECTOR_INDEX = "image_embedding"
DROP_VECTOR_INDEX = f"DROP INDEX {VECTOR_INDEX} IF EXISTS"
CREATE_VECTOR_INDEX = f"""
    CREATE VECTOR INDEX {VECTOR_INDEX} IF NOT EXISTS FOR (i:Image) ON i.embedding
    OPTIONS {{indexConfig: $config}}"""
AWAIT_VECTOR_INDEX = f"CALL db.awaitIndex('{VECTOR_INDEX}', 86400)"

# Reading. Each image's rows come in one list: the driver decodes that much faster than many
# records, and the server holds only one image's at a time.

IDS = f"""MATCH (i:Image) WHERE i.id IS :: STRING NOT NULL AND {own.image("i")}
    WITH i.id AS id ORDER BY id RETURN collect(id)"""
ADDED_AFTER = f"""MATCH (i:Image) WHERE i.gcapdb_added > $time AND {own.image("i")}
    RETURN collect([i.id, i.gcapdb_added])"""
IDS_WITH = f"""
    UNWIND $digests AS digest CALL (digest) {{
        MATCH (i:Image {{digest: digest}}) RETURN i
        UNION ALL MATCH (i:Image {{fingerprint: digest}}) RETURN i
    }} WITH i WHERE {own.image("i")} RETURN collect(DISTINCT i.id)"""
_FIELDS = ", ".join(f".{name}" for name in own.PROPERTIES["Image"] if name != "taken")
IMAGE_ROWS = f"""{_IMAGES}
    RETURN [[i {{{_FIELDS}, taken: toStringOrNull(i.taken)}},
        [(i)-[v:HAS_TERM|REJECTED]->(t:Term) WHERE {own.verdict("v", "t")}
            | [coalesce(t.name, t.key), type(v), v.origin]],
        [(i)-[has:HAS_FACET]->(f:Facet {MARK}) WHERE has.application IS NULL | [f.name, f.value]],
        [(i)-[:HAS_ATTRIBUTE]->(a:Attribute {MARK}) | [a.name, toStringOrNull(a.text),
            CASE WHEN a.position IS :: POINT NOT NULL THEN [a.position.y, a.position.x]
                ELSE toFloatOrNull(a.number) END]]
    ]]"""
_ITS_REGIONS = f"""(i)-[:HAS_REGION]->(r:Region)
    WHERE {own.region("r")} AND left(r.id, size(id) + 1) = id + '#'"""
REGION_ROWS = f"{_IMAGES} RETURN [{_ITS_REGIONS} | [r.id, r.modality, r.vector, r.box, r.token]]"
LINK_ROWS = f"""{_IMAGES} CALL (i, id) {{
        MATCH {_ITS_REGIONS} CALL (r) {{
            MATCH (r)-[n:NEAR]->(other:Region) WHERE {own.region("other")}
            WITH n, other ORDER BY n.rank
            RETURN collect(other.id) AS near,
                collect(coalesce(toFloat(n.distance), -1.0)) AS distances
        }}
        WITH r, near, distances,
            [(r)-[:IN_BLOB]->(b:Blob) WHERE r.token IS NULL AND {own.blob("b")} | b.id] AS blobs
        WHERE near <> [] OR blobs <> []
        RETURN collect([r.id, near, distances, blobs]) AS links
    }} RETURN links"""
TERMS = f"MATCH (t:Term) WHERE {own.term('t')} RETURN collect(t {{{_RECORD}}})"
UNDO_LOG = f"""{_OURS}-[:HAS_UNDO]->(u:Undo)
    WITH u ORDER BY u.number DESC LIMIT $last RETURN u.number, u.entry"""
ARCHIVE = f"MATCH (a:Archived {MARK}) RETURN a.key, a.entry"
ARCHIVED = f"UNWIND $keys AS key MATCH (a:{_ARCHIVED}) RETURN a.key, a.entry"
BLOBS = f"MATCH (b:Blob) WHERE {own.blob('b')} RETURN b.id, b.clustering, b.centre"
SCALING = f"{_OURS} RETURN c.scaling"
# Neo4j has the last three at hand. They include the user's regions, if there are any.
COUNTS = f"""RETURN COUNT {{ (i:Image) WHERE {own.image("i")} }},
    COUNT {{ (i:Image) WHERE {own.image("i")}
        AND EXISTS {{ (i)-[v:HAS_TERM]->(t:Term) WHERE {own.verdict("v", "t")} }} }},
    COUNT {{ (t:Term) WHERE {own.used("t", "HAS_TERM")} }},
    COUNT {{ (b:Blob) WHERE {own.blob("b")} }},
    COUNT {{ (:Region) }}, COUNT {{ (:Image)-[:HAS_REGION]->() }},
    [COUNT {{ (:Region)-[:NEAR]->() }}, COUNT {{ ()-[:NEAR]->(:Region) }}]"""
OWN_REGION_COUNTS = f"""MATCH (r:Region) WHERE {own.region("r")}
    RETURN count(r), sum(COUNT {{ (r)-[:NEAR]->(x:Region) WHERE {own.region("x")} }})"""
IN_DATABASE = """
    CALL db.schema.nodeTypeProperties() YIELD nodeLabels, propertyName
    UNWIND nodeLabels AS name RETURN name, propertyName
    UNION CALL db.schema.relTypeProperties() YIELD relType, propertyName
    RETURN replace(substring(relType, 1), '`', '') AS name, propertyName"""

# Repairing

# For each kind of damage that an edit by hand can do: how to find it as `n`, and how to repair it.
DAMAGE = {
    "images have no id": (
        f"MATCH (n:Image) WHERE {own.image('n')} AND NOT coalesce(n.id, 0) IS :: STRING",
        "SET n.id = coalesce(toStringOrNull(n.id), n.path, elementId(n))",
    ),
    "regions belong to no image": (
        f"""MATCH (n:Region) WHERE {own.region("n")} AND NOT EXISTS {{
            (i:Image)-[:HAS_REGION]->(n) WHERE {own.image("i")}
            AND n.id STARTS WITH i.id AND substring(n.id, size(i.id)) =~ '#[0-9]{{1,9}}' }}""",
        _DROP_REGION,
    ),
    "tokens are not tied to their blob": (
        f"""MATCH (n:Region) WHERE n.token IS NOT NULL AND {own.region("n")}
            AND NOT (n)-[:IN_BLOB]->()""",
        """MERGE (b:Blob {id: 'given:' + n.token}) SET b.clustering = 'given'
            CREATE (n)-[:IN_BLOB]->(b)""",
    ),
    "tags were rejected by hand": (
        f"""MATCH (i:Image)-[n:HAS_TERM]->(t:Term)
            WHERE n.origin IN ['file', 'accepted'] AND (i)-[:REJECTED]->(t) AND {own.image("i")}""",
        f"""MATCH (i)-[r:REJECTED]->(t) SET r += properties(n) DELETE n
            REMOVE r.origin, r.{", r.".join(MARKS)}, r.weight, r.weight_revision""",
    ),
    "tags have no origin": (
        f"""MATCH (i:Image)-[n:HAS_TERM]->(t:Term)
            WHERE n.origin IS NULL AND {own.image("i")} AND {own.verdict("n", "t")}""",
        "SET n.origin = 'user'",
    ),
    "facets are on no image": (
        f"MATCH (n:Facet {MARK}) WHERE NOT {own.shared('Facet')}",
        "DELETE n",
    ),
    "terms have no name": (
        f"MATCH (n:Term {MARK}) WHERE NOT coalesce(n.name, 0) IS :: STRING",
        "SET n.name = coalesce(toStringOrNull(n.name), toStringOrNull(n.key), elementId(n))",
    ),
}
TERM_KEYS = f"""MATCH (t:Term) WHERE t.name IS :: STRING NOT NULL
    AND (t.application = 'gcapdb' AND {own.term("t")} OR {own.used("t")})
    RETURN elementId(t), t.key, t.name"""
_OLD_TERM = "MATCH (n:Term) WHERE elementId(n) = $element"
REKEY_TERM = f"""{_OLD_TERM} AND (n.key IS NULL OR n.application = 'gcapdb')
    AND NOT EXISTS {{ (:Term {{key: $key}}) }} SET n.key = $key RETURN true"""


def _moved(kind: str) -> str:
    return f"""CALL (n, t) {{ MATCH (i:Image)-[v:{kind}]->(n) WHERE {own.image("i")}
        MERGE (i)-[new:{kind}]->(t) WITH v, new, properties(new) AS own
        SET new += properties(v) SET new += own DELETE v }}"""


MERGE_TERM = f"""{_OLD_TERM}
    MERGE (t:Term {{key: $key}}) ON CREATE SET t += {MARK}, t.name = n.name
    WITH n, t {_moved("HAS_TERM")} {_moved("REJECTED")} {_DROP_TERM}"""
