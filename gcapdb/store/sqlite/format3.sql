-- What format 3 adds to format2.sql, in a new file and at the first write to an old one.

ALTER TABLE images ADD gcapdb_history TEXT;

PRAGMA user_version = 3;
