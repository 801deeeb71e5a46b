"""A collection's file that its reader may not write."""

from pathlib import Path

import pytest
from made_up import random_rows
from test_systems import python

import gcapdb

START = """
import os, sys, gcapdb
from pathlib import Path
db = Path(sys.argv[1])
photos = gcapdb.open(db)
def has_new(): return "new" in photos.export()[0]["tags"]
"""


@pytest.fixture
def db(file_db):
    with gcapdb.open(file_db) as photos:
        photos.add(random_rows(5))
    return Path(file_db)


def test_reading_leaves_no_log_and_writing_works_once_it_is_allowed(db):
    db.chmod(0o444)
    code = """
print(has_new(), list(db.parent.glob("*-wal")))
db.chmod(0o644)
photos.tag("i000", "new")
print(has_new())
"""
    assert python(START + code, db) == "False []\nTrue\n"


def test_a_read_only_log_that_was_left_behind_does_not_block_writing(db):
    Path(f"{db}-wal").touch(0o444)
    Path(f"{db}-shm").write_bytes(bytes(2**15))
    Path(f"{db}-shm").chmod(0o444)
    assert python(START + "photos.tag('i000', 'new'); print(has_new())", db) == "True\n"


def test_a_reader_of_a_read_only_folder_sees_what_is_still_in_the_owners_log(db):
    db.parent.chmod(0o555)
    code = """
print(has_new())
db.parent.chmod(0o755)
owner = gcapdb.open(db)
owner.tag("i000", "new")
db.parent.chmod(0o555)
print(has_new())
"""
    assert python(START + code, db) == "False\nTrue\n"


def test_a_read_without_locks_that_a_write_overtakes_is_refused(db):
    db.chmod(0o444)
    code = """
try:
    with photos._store.reading():
        db.chmod(0o644)
        with gcapdb.open(db) as owner:
            owner.tag("i000", "new")
except gcapdb.StoreError as error:
    print("changed while it was read" in str(error), has_new())
"""
    assert python(START + code, db) == "True True\n"


def test_a_write_in_a_read_only_folder_says_so(db):
    db.parent.chmod(0o555)
    code = """
try:
    photos.tag("i000", "new")
except gcapdb.StoreError as error:
    print(error)
"""
    assert "its folder is read-only" in python(START + code, db)
