-- What format 2 adds to schema.sql, in a new file and at the first write to an old one.

ALTER TABLE collection ADD muting TEXT NOT NULL DEFAULT '[]';
ALTER TABLE collection ADD linked TEXT NOT NULL DEFAULT '';
ALTER TABLE collection ADD published TEXT NOT NULL DEFAULT '';

ALTER TABLE images ADD taken TEXT;
ALTER TABLE images ADD facets TEXT;
ALTER TABLE images ADD written TEXT;
ALTER TABLE images ADD erased TEXT;
ALTER TABLE images ADD withdrawn TEXT;
ALTER TABLE images ADD serial TEXT;
ALTER TABLE images ADD seen TEXT;
ALTER TABLE images ADD fingerprint TEXT;
ALTER TABLE images ADD turn INTEGER;
ALTER TABLE images ADD sketch TEXT;
ALTER TABLE images ADD ctime INTEGER;
ALTER TABLE images ADD inode INTEGER;
ALTER TABLE images ADD ignored TEXT;
ALTER TABLE images ADD given TEXT;
ALTER TABLE images ADD pair TEXT;
ALTER TABLE images ADD stamp TEXT;

CREATE INDEX images_by_fingerprint ON images (fingerprint);
CREATE INDEX regions_by_token ON regions (token) WHERE token NOT NULL;

ALTER TABLE terms ADD added INTEGER NOT NULL DEFAULT 0;
ALTER TABLE terms ADD about TEXT;
ALTER TABLE terms ADD muted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE terms ADD aliases TEXT NOT NULL DEFAULT '[]';
ALTER TABLE terms ADD scope TEXT CHECK (scope IN ('blanket', 'event'));
ALTER TABLE terms ADD unmuted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE terms ADD category INTEGER NOT NULL DEFAULT 0;

CREATE TABLE undo (number INTEGER PRIMARY KEY, entry TEXT NOT NULL);

CREATE TABLE archive (key TEXT PRIMARY KEY, entry TEXT NOT NULL);

CREATE TABLE published (
    image TEXT REFERENCES images ON DELETE CASCADE,
    type TEXT NOT NULL,
    revision TEXT NOT NULL,
    edges TEXT NOT NULL
);

CREATE INDEX published_by_image ON published (image);

PRAGMA user_version = 2;
