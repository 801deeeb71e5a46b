CREATE TABLE collection (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    uuid TEXT NOT NULL,
    format INTEGER NOT NULL,
    revision TEXT NOT NULL,
    settings TEXT NOT NULL,
    fit TEXT NOT NULL,
    pending INTEGER NOT NULL,
    journal TEXT NOT NULL
);

CREATE TABLE scaling (only INTEGER PRIMARY KEY CHECK (only = 1), archive BLOB NOT NULL);

CREATE TABLE images (
    id TEXT PRIMARY KEY,
    path TEXT,
    width INTEGER,
    height INTEGER,
    bytes INTEGER,
    mtime INTEGER,
    digest TEXT,
    listed TEXT NOT NULL
) WITHOUT ROWID;

CREATE INDEX images_by_digest ON images (digest);

CREATE TABLE terms (key TEXT PRIMARY KEY, name TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE verdicts (
    image TEXT NOT NULL REFERENCES images ON DELETE CASCADE,
    term TEXT NOT NULL REFERENCES terms,
    verdict TEXT NOT NULL CHECK (verdict IN ('file', 'user', 'accepted', 'rejected')),
    PRIMARY KEY (image, term)
) WITHOUT ROWID;

CREATE INDEX verdicts_by_term ON verdicts (term);

CREATE TABLE regions (
    image TEXT NOT NULL REFERENCES images ON DELETE CASCADE,
    number INTEGER NOT NULL,
    modality TEXT NOT NULL,
    vector BLOB,
    box TEXT,
    token TEXT,
    PRIMARY KEY (image, number)
);

CREATE TABLE links (
    image TEXT NOT NULL,
    number INTEGER NOT NULL,
    near TEXT NOT NULL,
    distances BLOB NOT NULL,
    blobs TEXT NOT NULL,
    PRIMARY KEY (image, number),
    FOREIGN KEY (image, number) REFERENCES regions ON DELETE CASCADE
);

CREATE TABLE blobs (id TEXT PRIMARY KEY, clustering TEXT NOT NULL, centre BLOB NOT NULL);
