-- What format 3 adds to format2.sql, in a new file and at the first write to an old one.

ALTER TABLE images ADD gcapdb_history TEXT;
ALTER TABLE images ADD numbers TEXT;
ALTER TABLE images ADD words TEXT;
ALTER TABLE images ADD gcapdb_added REAL;

CREATE INDEX images_by_added ON images (gcapdb_added);

ALTER TABLE terms ADD unlike TEXT;
ALTER TABLE terms ADD uri TEXT;

PRAGMA user_version = 3;
