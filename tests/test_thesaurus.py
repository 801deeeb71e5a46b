"""SKOS files as the vocabulary, and locking it."""

import json
import socket

import pytest
import rdflib
from made_up import Palette, photo, write_sidecar
from test_terms import row, run, tags

import gcapdb
from gcapdb.features.siglip2 import Words

EX = "http://example.invalid/t/"
START = f"""@prefix : <{EX}> . @prefix s: <http://www.w3.org/2004/02/skos/core#> .
@prefix xl: <http://www.w3.org/2008/05/skos-xl#> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
"""
THESAURUS = f"""{START}
:scheme a s:ConceptScheme; s:prefLabel "Things"@en .
:a a s:Concept; s:prefLabel "Animals"@en, "Tiere"@de; s:narrower :cat .
:b s:prefLabel "Pets"@en-GB, "Haustiere"@de; s:broader <http://example.invalid/elsewhere> .
:cat s:prefLabel "Cat"@en, "Katze"@de; s:altLabel "kitty"@en, "Pets"@en, "Mieze"@de; s:broader :b;
    s:scopeNote '''Only house
        cats.'''@en, "Nur Hauskatzen."@de .
:siam xl:prefLabel [ xl:literalForm "Siamese"@en ]; s:broader :cat, :siam .
:föhn s:prefLabel "Föhn | Fallwind"@de; s:hiddenLabel "Fohn" .
:hg s:prefLabel "Mercury"@en . :planet s:prefLabel "mercury"@en .
:egg s:prefLabel "Egg"@en; s:broader :hen . :hen s:prefLabel "Hen"@en; s:broader :egg .
:bare a s:Concept . :old s:prefLabel "Old"@en; owl:deprecated true .
"""


def saved(path, text=THESAURUS, syntax=None):
    if syntax:
        text = rdflib.Graph().parse(data=text).serialize(format=syntax)
    path.write_text(text, "utf-8")
    return path


def concepts(photos):
    return {term.uri.removeprefix(EX): term for term in photos.terms() if term.uri}


@pytest.mark.parametrize("syntax", [None, "xml", "pretty-xml", "nt"])
def test_an_untidy_thesaurus_gives_one_term_for_each_concept(file_photos, tmp_path, syntax, caplog):
    file_photos.add(row("a"))
    file_photos.import_terms(saved(tmp_path / "t.txt", syntax=syntax))
    found = concepts(file_photos)
    assert {name: term.term for name, term in found.items()} == {
        "a": "Animals",
        "b": "Pets",
        "cat": "Animals|Cat",
        "siam": "Animals|Cat|Siamese",
        "föhn": "Föhn / Fallwind",
        "hg": "Mercury (hg)",
        "planet": "mercury (planet)",
        "egg": "Egg",
        "hen": "Egg|Hen",
    }
    assert (found["cat"].about, found["föhn"].aliases) == ("Only house cats.", ("Fohn",))
    assert set(found["cat"].aliases) == {"Cat", "kitty", "Pets|Cat"}
    for said in "left out 1 concept", "1 label could not be had in 'en'", "over: 'mercury'":
        assert said in caplog.text


def test_tags_become_concepts_which_every_parent_finds(photos, db, tmp_path):
    photos.add(row("a", "kitty", "own"), row("b", "siamese"), row("c", "Hen"), row("d"))
    before, thesaurus = photos.export(), saved(tmp_path / "t.ttl")
    photos.import_terms(thesaurus)
    photos.add(row("e", f"{EX}cat"))
    assert photos.find(term="pets") == photos.find(term="Animals") == ["a", "b", "e"]
    assert (photos.find(term="Egg"), photos.find(term="Fohn")) == (["c"], [])
    exported = run("export", "--format=jsonl", "--db", db).stdout.splitlines()
    uris = [[f"{EX}{name}" for name in its.split()] for its in ("cat", "siam", "hen", "", "cat")]
    assert [json.loads(line)["uris"] for line in exported] == uris
    query = "MATCH (:Image {id: 'b'})-[:HAS_TERM]->(t) RETURN t.uri AS uri"
    assert photos.cypher(query) == [{"uri": f"{EX}siam"}]

    photos.remove("e")
    english, revision = photos.terms(), photos.revision
    photos.import_terms(thesaurus)
    assert photos.revision == revision
    photos.import_terms(thesaurus, language="de")
    assert (tags(photos)["a"], len(photos.terms())) == (["Tiere|Katze", "own"], len(english))
    assert concepts(photos)["cat"].about == "Nur Hauskatzen."
    assert (photos.find(term="Haustiere"), photos.check()) == (["a", "b"], [])
    photos.undo()
    assert photos.terms() == english
    photos.undo()
    assert photos.export() == before


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.ttl", THESAURUS + ":x s:broader", "not valid Turtle"),
        ("t.ttl", START + ":x :y :z .", "no SKOS concept"),
        ("t.rdf", '<a xmlns="http://www.w3.org/2004/02/skos/core#"><b>', "not valid RDF/XML"),
        ("t.txt", "@prefix dc: <http://purl.org/dc/terms/> .\n", "neither SKOS"),
        ("t.txt", "<?xml version='1.0'?>\n<terms/>", "neither SKOS"),
        ("t.json", '[\n  "cat"\n]', "neither SKOS"),
        ("t.csv", "image,tags\na.jpg,cat\n", "neither SKOS"),
        ("t", "PK\3\4\0\0", "neither SKOS"),
    ],
)
def test_any_other_file_is_refused_whole(file_photos, tmp_path, name, text, cause):
    file_photos.add(row("a"))
    with pytest.raises(gcapdb.InputError, match=f"{name}: .*{cause}"):
        file_photos.import_terms(saved(tmp_path / name, text))
    with pytest.raises(gcapdb.InputError, match="choices are: 'de', 'en'"):
        file_photos.import_terms(saved(tmp_path / "good.ttl"), language="fi")
    with pytest.raises(gcapdb.InputError, match=f"^{EX}all.ttl: .* not URLs"):
        file_photos.import_terms(f"{EX}all.ttl")
    assert file_photos.terms() == []


def test_reading_a_thesaurus_fetches_nothing(file_photos, tmp_path):
    file_photos.add(row("a"))
    (tmp_path / "private.txt").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url, skos = f"http://127.0.0.1:{server.getsockname()[1]}/x", str(rdflib.SKOS)
        xml = f"""<!DOCTYPE r SYSTEM "{url}" [<!ENTITY s "{skos}"> <!ENTITY far SYSTEM "{url}">
            <!ENTITY near SYSTEM "{(tmp_path / "private.txt").as_uri()}">]>
            <r:RDF xmlns:r="{rdflib.RDF}" xmlns:s="&s;"><s:Concept r:about="{url}">
            <s:prefLabel>Cat&far;&near;</s:prefLabel></s:Concept></r:RDF>"""
        turtle = f"{START} <> owl:imports <{url}> . <{url}> s:prefLabel 'Cat'; s:broader <{url}2> ."
        with pytest.raises(gcapdb.InputError, match="Entity 'far' not defined"):
            file_photos.import_terms(saved(tmp_path / "t", xml))
        for text in xml.replace("&far;&near;", ""), turtle:
            assert [x.term for x in file_photos.import_terms(saved(tmp_path / "t", text))] == [
                "Cat"
            ]
        with pytest.raises(gcapdb.InputError, match="JSON-LD"):
            file_photos.import_terms(
                saved(tmp_path / "t", json.dumps({"@context": url, "x": skos}))
            )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_text_model_reads_only_the_concepts_in_use(file_photos, tmp_path, monkeypatch):
    for n in range(8):
        photo(tmp_path / "in" / f"{n}.jpg", n, ["kind 2", "kind 900", None][n % 3])
    file_photos.add(tmp_path / "in")
    chain = (f":c{n} s:prefLabel 'kind {n}'; s:broader :c{n - 1} ." for n in range(1_000))
    file_photos.import_terms(saved(tmp_path / "t.ttl", START + "\n".join(chain)))
    file_photos.add_terms("kind 5")
    read, terms = set(), Words.terms
    monkeypatch.setattr(Words, "terms", lambda self, its: read.update(its) or terms(self, its))
    with gcapdb.open(file_photos.location) as photos:
        photos.suggest()
        assert (read, photos.info()["terms"]) == ({"kind 2", "kind 5", "kind 900"}, 1_000)
        assert len(photos.find(term="kind 1")) == 6
        with pytest.raises(gcapdb.InputError, match=r"no image has .*kind 7' yet"):
            photos.candidates("kind 7")


def test_a_locked_vocabulary_refuses_typed_terms_and_reports_those_of_files(db, tmp_path, caplog):
    path = photo(tmp_path / "in" / "a.jpg", 1, "own")
    with gcapdb.open(db, extractor=Palette(2)) as photos:
        photos.add(path.parent)
        photos.import_terms(saved(tmp_path / "t.ttl"))
        run("terms", "lock", "--db", db)
        photo(tmp_path / "in" / "b.jpg", 2, "stray;kitty")
        caplog.clear()
        photos.add(path.parent)
        assert tags(photos)["b.jpg"] == ["Animals|Cat", "stray"]
        assert photos.terms("stray")[0].muted
        photos.tag("b.jpg", "own", "Siamese", "Pets")
        for term, hint in ("stray", ""), ("Siamse", "Cat.Siamese"), ("Mercury", "planet"):
            with pytest.raises(gcapdb.InputError, match=f"locked.*{hint}"):
                photos.tag("a.jpg", "Egg", term)
        write_sidecar(path, ["own", "late"])
        photos.tag("a.jpg", "Egg")
        photos.write_xmp()
        assert [term.term for term in photos.terms() if term.muted] == ["late", "stray"]
        photos.add_terms("new")
        photos.rename_term("own", "mine")
        photos.tag("a.jpg", "new", "mine")
        run("terms", "unlock", "--db", db)
        photos.tag("a.jpg", "anything")
        photos.undo()
        photos.undo()
        with pytest.raises(gcapdb.InputError, match="locked"):
            photos.tag("a.jpg", "anything")


def test_entities_may_shorten_addresses_but_not_multiply_the_text(file_photos, tmp_path):
    def thesaurus(note):
        entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(6))
        text = f"""<!DOCTYPE r [<!ENTITY e0 "{EX}">{entities}]>
        <r:RDF xmlns:r="{rdflib.RDF}" xmlns="{rdflib.SKOS}"><Concept r:about="&e0;a">
        <prefLabel>A</prefLabel><note>{note}</note></Concept></r:RDF>"""
        return saved(tmp_path / "t.rdf", text)

    file_photos.add(row("a"))
    assert [term.uri for term in file_photos.import_terms(thesaurus(""))] == [f"{EX}a"]
    with pytest.raises(gcapdb.InputError, match=r"t\.rdf: is not valid RDF/XML"):
        file_photos.import_terms(thesaurus("&e5;"))


def test_a_concept_that_changes_its_label_is_said_to_be_renamed(file_photos, tmp_path, caplog):
    file_photos.add(row("a"))
    for language in "en", "de":
        file_photos.import_terms(saved(tmp_path / "t.ttl"), language=language)
    assert (
        "Renamed to their terms in t.ttl, with the old names as aliases: 'Animals'" in caplog.text
    )
