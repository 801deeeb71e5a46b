import json
import re
import unicodedata
import zipfile
from itertools import permutations
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from scipy.io import arff

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.images import Item
from gcapdb.sources import ReadOptions, read_items

CLEAN = {"a.jpg": ("sky", "café"), "b.jpg": ("sky",)}
HEADER = "@relation r\n@attribute C1 {0,1}\n@attribute C2 numeric\n"
HEADER += "@attribute sky {0,1}\n@ATTRIBUTE 'Big Ben' {0,1}\n% a comment\n@data\n"
LABELS = """<labels xmlns="http://mulan.sourceforge.net/labels">
<label name="sky"><label name="Big Ben"/></label></labels>"""


@pytest.fixture
def read(tmp_path):
    """Reads `content` as a list beside a.jpg to d.jpg, giving its items and its problems."""
    (tmp_path / "img").mkdir()
    for name in ("a.jpg", "b.jpg", "c.jpg", "d.jpg", "img/e.jpg"):
        (tmp_path / name).touch()

    def read(content, name="t.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        entries = list(read_items(tmp_path / name, ReadOptions(**options)))
        items = [entry for entry in entries if isinstance(entry, Item)]
        return items, [str(entry) for entry in entries if entry not in items]

    return read


@pytest.fixture
def tags(read):
    def tags(*arguments, **options):
        items, problems = read(*arguments, **options)
        assert problems == []
        assert len({item.path or item.id for item in items}) == len(items)
        return {item.id or item.path.name: item.tags for item in items}

    return tags


@pytest.mark.parametrize(
    "text",
    [
        "image,tags\na.jpg,sky;café\nb.jpg,sky\n",
        '\ufeffIMAGE , Tags\r\n\r\na.jpg , "sky ; cafe\u0301;SKY;" \r\n,\r\n./b.jpg,sky',
        "image\ttags\ra.jpg\tsky;café\rb.jpg\tsky\r",
        "sep=|\nimage|tags\na.jpg|sky;café\nb.jpg|sky\n",
        "Photos\nExported, 2024\n\nFile;Keyword\na.jpg;sky\nb.jpg;sky\na.jpg;café\n",
        "image;tags\na.jpg;sky;café\nb.jpg;sky\n",
        'Dateiname;Schlagwörter\na.jpg;"sky, café"\nb.jpg;sky\n',
        "Aufnahme;Motive\na.jpg;sky, café\nb.jpg;sky\n",
        'image,tags\na.jpg,"sky\ncafé"\n# a remark\nimage,tags\nb.jpg,sky\n',
        ",file_name,labels,width\n0,a.jpg,\"['sky', 'café']\",5\n1,b.jpg,['sky'],6\n",
        "Keywords,Notes,Category,Path\nsky;café,nice,x,a.jpg\nsky,,y,b.jpg\n",
        "image,Tag 1,Tag 2\na.jpg,sky,café\nb.jpg,sky,\n",
        "id,image,sky,café,label\n0,a.jpg,1,1,0\n1,b.jpg,1,0,0\n",
        "Title\nImage;sky;café;Notes\na.jpg;x;TRUE;nice\nb.jpg;yes;;\n",
        "image,sky,café\na.jpg,1.0E+00,1\nb.jpg,1.0,0.0\n",
        "image,Motive,Empty,Blank\na.jpg,sky;café,,\nb.jpg,sky,,\n",
        "ImageID,LabelName,Confidence\na,sky,1\na,café,1\nb,sky,1\nb,café,0\n",
        "a.jpg,sky;café\nb.jpg,sky\n",
        "a.jpg;sky;café\nb.jpg;sky\n",
        "image_id,tags\na,sky;café\nB.JPG,sky\n",
        "image,tags\nC:\\Photos\\a.jpg,sky;café\nimg\\..\\b.jpg,sky\n",
    ],
)
def test_tables_as_people_save_them_give_the_clean_result(tags, text):
    assert tags(text) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings_are_recognised(tags, encoding):
    assert tags("image,tags\na.jpg,sky;café\nb.jpg,sky\n".encode(encoding)) == CLEAN


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *(("cp1252", words) for words in ("é", "niño;España", "crème brûlée", "più;città", "5 €")),
        *(("utf-8", words) for words in ("é", "небо", "½×€©", "😀")),
        ("utf-16-le", "東京;さくら"),
        ("cp1250", "Łódź;żółw;pająk"),
        ("cp1250", "kočka;řeka;město"),
        ("cp1251", "собака;небо;Москва;солнце"),
        ("cp1253", "θάλασσα;ουρανός;ήλιος"),
        ("cp932", "東京;さくら;ねこ"),
        ("gb18030", "天空;太阳;北京"),
        ("big5", "天空;太陽;臺北"),
    ],
)
def test_one_row_is_enough_to_recognise_an_encoding(tags, encoding, words):
    data = f"image,tags\na.jpg,{words}\n".encode(encoding)
    assert tags(data) == {"a.jpg": tuple(words.split(";"))}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tags, encoding):
    text = "image,tags\n" + f"# {'remark ' * 1000}\n" * 90 + "a.jpg,sky;café\nb.jpg,sky\n"
    assert tags(text.encode(encoding)) == CLEAN


@pytest.mark.parametrize(
    ("encoding", "word"), [("mac_roman", "café"), ("cp850", "Föhr"), ("cp1254", "ağaç")]
)
def test_a_given_encoding_overrules_the_guess(tags, encoding, word):
    data = f"image,tags\na.jpg,{word}\n".encode(encoding)
    assert tags(data, encoding=encoding) == {"a.jpg": (word,)}


def test_an_image_column_after_hundreds_of_rivals_is_asked_for(tags):
    text = "id," * 300 + "image,tags\n" + "1," * 300 + "a.jpg,sky\n"
    with pytest.raises(InputError, match="`image_column`"):
        tags(text)
    assert tags(text, image_column="image") == {"a.jpg": ("sky",)}


def test_tags_stay_as_typed(tags):
    typed = ["007", "1.10", "NA", "AC/DC", "Smith, John", "Trip|2024|Föhr", "[draft]"]
    rows = "".join(f'a.jpg,"{tag}"\n' for tag in typed)
    assert tags(f"image,tags\n{rows}") == {"a.jpg": tuple(typed)}
    assert tags(f'image,tags\na.jpg,"{";".join(typed)}"') == {"a.jpg": tuple(typed)}
    for tag in typed:
        assert tags(f'image,tags\na.jpg,"{tag}"\nb.jpg,sky')["a.jpg"] == (tag,)


def test_a_guard_against_formulas_is_taken_off(tags):
    found = tags("image,tags\na.jpg,'=1+1;sky\nb.jpg,'tis")
    assert found == {"a.jpg": ("=1+1", "sky"), "b.jpg": ("'tis",)}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["sky, sun", "Sea, Boat", "Trip|2024"], ("sky", "sun")),
        (["Smith, John", "sky;sun"], ("Smith, John",)),
        (["Smith, John", "sky"], ("Smith, John",)),
        (["red, hot", "sky;sun", "sea;sand"], ("red, hot",)),
        (["Trip|2024", "Trip|2023"], ("Trip|2024",)),
        (["sky|sun", "sun|sea"], ("sky", "sun")),
        (["Sky|Sun", "Sun|Sea", "Sea|Sky", "Boat|Sun"], ("Sky", "Sun")),
        (["cat, dog", "sun;sand"], None),
        (["sky|sun", "sun|sea", "x, y"], None),
        (["Smith, John", "sky", "sun", "x, y"], None),
    ],
)
def test_a_list_has_one_separator_in_any_order_of_its_rows(tags, cells, expected):
    for rows in permutations(f'{name}.jpg,"{cell}"' for name, cell in zip("abcd", cells)):
        text = "\n".join(["image,tags", *rows])
        if expected:
            assert tags(text, encoding="utf-8")["a.jpg"] == expected
        else:
            with pytest.raises(InputError, match="`separator"):
                tags(text, encoding="utf-8")


def test_another_row_settles_a_doubtful_cell(tags):
    start = 'image,tags\na.jpg,"Sky, Sun"\nb.jpg,Dog\n'
    assert tags(start + 'c.jpg,"Sea, Boat, Sand"')["a.jpg"] == ("Sky", "Sun")
    assert tags(start + "c.jpg,Sea;Boat")["a.jpg"] == ("Sky, Sun",)


def test_a_new_key_does_not_take_the_tags_of_old_json_rows(tags):
    new = '\n{"image": "b.jpg", "tags": ["sky"]}'
    assert tags('{"image": "a.jpg", "category": "sky;café"}' + new, "t.jsonl") == CLEAN
    for rows in permutations(['\n{"image": "a.jpg", "text": "sky;café"}', new]):
        with pytest.raises(InputError, match="`tags_column`: 'text', 'tags'"):
            tags("".join(rows), "t.jsonl")


@pytest.mark.parametrize(
    ("text", "option", "value", "expected"),
    [
        ("image,tags,keywords\na.jpg,sky,sun", "tags_column", "Keywords", ("sun",)),
        ("image,tags,Category\na.jpg,,sea", "tags_column", "Category", ("sea",)),
        ("image,tags\na.jpg,Sky|Sun\nb.jpg,Sun|Sea", "separator", "|", ("Sky", "Sun")),
        ("image,mood,place\na.jpg,calm,sea", "tags_column", "place", ("sea",)),
        ("image,text\na.jpg,a dog on a bench", "tags_column", "text", ("a dog on a bench",)),
        ("a.jpg,2024-01-01,sky\nb.jpg,2024-01-02,sun", "tags_column", "3", ("sky",)),
        ("left,right,tags\nb.jpg,a.jpg,sky", "image_column", "right", ("sky",)),
        ('image,tags\na.jpg,"Sky, Sun"\nb.jpg,"Sea, Boat"', "separator", ",", ("Sky", "Sun")),
        ("image,tags\na.jpg,sky|sun\nb.jpg,sea|boat", "separator", "|", ("sky", "sun")),
        ("image,tags\na.jpg,sky sun\nb.jpg,sky\nc.jpg,sun", "separator", " ", ("sky", "sun")),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(tags, text, option, value, expected):
    with pytest.raises(InputError, match=rf"t\.csv: .*`{option}"):
        tags(text)
    assert tags(text, **{option: value})["a.jpg"] == expected


@pytest.mark.parametrize(
    ("option", "value"),
    [("tags_column", "x"), ("image_column", "9"), ("encoding", "hex"), ("separator", "")],
)
def test_an_option_that_cannot_apply_is_named(tags, option, value):
    with pytest.raises(InputError, match=f"`{option}"):
        tags("image,tags\na.jpg,sky", **{option: value})


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"gone.jpg,sky", "no file 'gone.jpg' (paths are read relative to t.csv)"),
        (b",sky", "no image is named"),
        (b"https://example.org/a.jpg,sky", "web address"),
        (b'c.jpg,"sky', "quote"),
        (b"c.jpg,Smith, John", "3 cells under 2 headings"),
        (b"c.jpg,s\0ky", "NUL"),
        (b"c\0.jpg,sky", "NUL"),
        (b"c.jpg,caf\xe9", "not text"),
        (b"c.jpg," + b"x" * 1001, "1,000 characters"),
        (b"c" * 300 + b".jpg,sky", "no file"),
        (b"c.jpg," + b";".join(b"%d" % n for n in range(1001)), "1,000 tags"),
        (b"c.jpg" + b"," * limits.COLUMNS, "25,000 cells"),
        (b"c.jpg," + b"x" * limits.LINE_BYTES, "16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_is_named_and_the_rest_is_read(read, row, cause):
    data = "image,tags\na.jpg,sky;café\n\n".encode() + row + b"\nb.jpg,sky\n"
    items, [problem] = read(data, encoding="utf-8")
    assert {item.path.name: item.tags for item in items} == CLEAN
    assert "t.csv, line 4: " in problem
    assert cause in problem


def test_a_stray_value_in_a_column_of_flags_is_named(read):
    items, [problem] = read("image,sky,sun,sea\na.jpg,1,0,0\nb.jpg,1,2,0\nc.jpg,0,1,1\n")
    assert [item.tags for item in items] == [("sky",), ("sun", "sea")]
    assert "line 3: the column 'sun' holds '2'" in problem


def test_a_path_is_given_as_the_disk_spells_it(read, tmp_path):
    real = tmp_path / unicodedata.normalize("NFD", "Föhr/Düne.jpg")
    real.parent.mkdir()
    real.touch()
    [item], _ = read(f"image,tags\nFöhr\\Düne.jpg,sea\n{real},sand\n")
    assert (item.path, item.tags) == (real, ("sea", "sand"))


def test_two_paths_from_another_machine_do_not_become_one_image(read):
    [item], [problem] = read("image,tags\nC:\\2023\\a.jpg,sky\nC:\\2024\\a.jpg,sun\n")
    assert item.tags == ("sky",)
    assert "both lead to 'a.jpg'" in problem


def test_a_folder_column_is_joined_to_the_file_name(read, tmp_path):
    (tmp_path / "e.jpg").touch()
    [item], _ = read("Directory,FileName,Keywords\nimg,e.jpg,sky")
    assert item.path == tmp_path / "img/e.jpg"


def test_ignored_tags_are_dropped_from_lists(tags):
    assert tags("image,tags\na.jpg,darktable|x;Todo 1;sky", ignore=("todo*",)) == {
        "a.jpg": ("sky",)
    }


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_workbook_is_read_as_excel_shows_it(tags, tmp_path):
    rows = [["Safari"], [], [None, "File", "Keyword"], [None, "a.jpg", 7], [None, "a.jpg", 1.1]]
    book = workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], Tags=[*rows, [None, "b.jpg", 2024.0]])
    book["Tags"]["C4"].number_format, book["Tags"]["C5"].number_format = "000", "0.00"
    book.save(tmp_path / "t.xlsx")
    assert tags(None, "t.xlsx") == {"a.jpg": ("007", "1.10"), "b.jpg": ("2024",)}


def test_two_sheets_of_images_need_a_choice(tags, tmp_path):
    workbook(tmp_path / "t.xlsx", One=[["a.jpg", "sky"]], Two=[["b.jpg", "sun"]])
    with pytest.raises(InputError, match="`sheet`: 'One', 'Two'"):
        tags(None, "t.xlsx")
    assert tags(None, "t.xlsx", sheet="two") == {"b.jpg": ("sun",)}


def test_a_damaged_workbook_or_one_with_entities_is_refused(tags, tmp_path):
    with pytest.raises(InputError, match="not a readable workbook"):
        tags("image,tags", "t.xlsx")
    workbook(tmp_path / "t.xlsx", One=[["a.jpg", "sky"]])
    with (
        zipfile.ZipFile(tmp_path / "t.xlsx") as old,
        zipfile.ZipFile(tmp_path / "e.xlsx", "w") as new,
    ):
        for name in old.namelist():
            doctype = b'<!DOCTYPE x [<!ENTITY e "boo">]>' if b"sky" in old.read(name) else b""
            new.writestr(name, doctype + old.read(name).replace(b"sky", b"&e;"))
    with pytest.raises(InputError, match="DOCTYPE"):
        tags(None, "e.xlsx")


@pytest.mark.parametrize("name", ["t.csv", "t.json"])
def test_an_empty_or_oversized_list_is_refused(read, tmp_path, name):
    with pytest.raises(InputError, match="is empty"):
        read("\n", name)
    with (tmp_path / name).open("w") as file:
        file.write("[\n")
        file.truncate(limits.DOCUMENT_BYTES + 1)
    with pytest.raises(InputError, match="512 MiB"):
        read(None, name)


@pytest.mark.parametrize("name", ["metadata.jsonl", "t.json"])
@pytest.mark.parametrize(
    "text",
    [
        '{"image": "a.jpg", "tags": ["sky", "café"]}\n\n{"image": "b.jpg", "tags": "sky"}\n',
        '{"file_name": "a.jpg", "text": "sky, café"}\n{"file_name": "b.jpg", "text": "sky"}',
        '{"file_name": "a.jpg", "objects": {"bbox": [[1]], "categories": ["sky", "café"]}}\n'
        '{"file_name": "b.jpg", "objects": {"categories": ["sky"]}}',
        '{"file_name": "a.jpg", "sky": true, "café": 1}\n'
        '{"file_name": "b.jpg", "sky": 1, "café": 0}',
        '[\n{"Path": "a.jpg", "Labels": ["sky", "café"]},\n{"path": "b.jpg", "labels": ["sky"]}]',
    ],
)
def test_json_rows_that_name_files(tags, name, text):
    assert tags(text, name) == CLEAN


def test_json_rows_with_vectors(read):
    rows = [
        {"image": "x", "tags": ["sky", 7], "regions": [[0.1, 2], [3, 4]]},
        {"image": 12, "regions": {"audio": [[1, 2, 3]], "scene": [5]}},
        {"regions": []},
    ]
    (plain, mapped, bare), problems = read("\n".join(map(json.dumps, rows)), "t.jsonl")
    assert (plain.id, plain.tags, plain.path, problems) == ("x", ("sky", "7"), None, [])
    assert plain.regions[0].vector.tobytes() == np.float32([0.1, 2]).tobytes()
    assert [region.modality for region in plain.regions] == ["region"] * 2
    assert [(r.modality, r.vector.shape) for r in mapped.regions] == [
        ("audio", (3,)),
        ("scene", (1,)),
    ]
    assert (mapped.id, bare.id, bare.regions) == ("12", "t.jsonl:3", ())


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ('"regions": [[NaN]]', "NaN"),
        ('"regions": [[1e39]]', "too large"),
        (f'"regions": [[{"9" * 400}]]', "too large"),
        (f'"regions": [[{"9" * 5000}]]', "digits"),
        ('"regions": [[1], [1, 2]]', "differ in length"),
        ('"regions": [["1"]]', "where a number belongs"),
        ('"regions": [[true]]', "where a number belongs"),
        ('"regions": [[]]', "1 to 8,192 numbers"),
        ('"regions": {"blob": [[1]]}', "modality"),
        (f'"regions": {[[1]] * 1001}', "1,000 regions"),
        (f'"regions": {[[1] * 8193]}', "8,192 numbers"),
        (f'"regions": {"[" * 70}{"]" * 70}', "64 levels"),
        (f'"regions": {"[" * 100_000}', "64 levels"),
        ('"regions": [], "tags": [1.10]', "list of texts"),
        ('"regions": [], "tags": ["\\ud800"]', "not text"),
        ('"regions": [], "image": "y"', "twice"),
        ('"regions": [', "not valid JSON"),
        ('"regions": []' + " " * limits.LINE_BYTES, "16 MiB"),
        ('"tags": ["sky"]', "no file 'x'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_json_row_is_named_and_the_rest_is_read(read, fields, cause):
    good = json.dumps({"image": "good", "tags": ['"[' * 70], "regions": [[1]]})
    items, [problem] = read(f'{good}\n{{"image": "x", {fields}}}\n{good}\n', "t.jsonl")
    assert len(items) == 2
    assert "t.jsonl, line 2: " in problem
    assert cause in problem


def test_coco_in_its_usual_folders(read, tmp_path):
    (tmp_path / "annotations").mkdir()
    pairs = [(1, 5), (1, 6), (1, 5), (3, 99), (42, 5)]
    coco = {
        "images": [{"id": n, "file_name": f} for n, f in enumerate(["a.jpg", "e.jpg", "b.jpg"], 1)],
        "categories": [{"id": 5, "name": "sky"}, {"id": 6, "name": "café"}],
        "annotations": [{"image_id": i, "category_id": c, "bbox": [0] * 4} for i, c in pairs],
    }
    items, problems = read(json.dumps(coco), "annotations/instances_img.json")
    expected = {tmp_path / "a.jpg": ("sky", "café"), tmp_path / "img/e.jpg": ()}
    assert {item.path: item.tags for item in items} == expected
    assert "annotation 5: no image has the id '42'" in problems[0]
    assert "image 3: no named category has the id '99'" in problems[1]
    with pytest.raises(InputError, match="not its captions"):
        read(json.dumps(coco | {"categories": []}), "t.json")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "blobs,tags\n1;2;2,sky;Big Ben\n\n2,\n"),
        ("t.arff", HEADER + "1,2,1,1\n\n0, 1.0, 0, '0' % none\n"),
        ("t.arff", HEADER + "{3 1,0 1,1 2,2 1}\n{1 1}\n"),
    ],
)
def test_token_tables_and_arff_agree(read, tmp_path, name, text):
    (tmp_path / "labels.xml").write_text(LABELS)
    (tmp_path / "other.xml").write_text("<other/>")
    items, problems = read(text, name)
    assert [(i.id, i.tags, [r.blob for r in i.regions]) for i in items] == [
        (f"{name}:1", ("sky", "Big Ben"), ["1", "2", "2"]),
        (f"{name}:2", (), ["2"]),
    ]
    assert {(r.vector, r.modality) for r in items[0].regions} == {(None, "blob")}
    assert problems == []


def test_named_token_rows_are_merged_if_their_blobs_agree(read):
    [item], problems = read("image,blobs,tags\nx,1;2,sky\ny,3,sea\nx,1;2,sun\ny,4,sea\nz,```,\n")
    assert (item.id, item.tags) == ("x", ("sky", "sun"))
    assert "line 6: '```' is not a blob" in problems[0]
    assert "line 3: another row gives this image other blobs" in problems[1]


def test_dense_arff_agrees_with_scipy(read, tmp_path):
    (tmp_path / "t.xml").write_text(LABELS)
    rows = np.random.default_rng(0).integers(2, size=(20, 4))
    items, _ = read(HEADER + "".join(",".join(map(str, row)) + "\n" for row in rows), "t.arff")
    data, _ = arff.loadarff(tmp_path / "t.arff")
    expected = [tuple(name for name in ("sky", "Big Ben") if row[name] == b"1") for row in data]
    assert [item.tags for item in items] == expected


@pytest.mark.parametrize(
    "row",
    ["1,0,1", "1,0,2,0", "1,?,0,0", "1,0.5,0,0", "{4 1}", "{0 1", "{0 1,0 1}", "{1 999999999}"],
)
def test_a_broken_arff_line_is_named_by_its_number(read, tmp_path, row):
    (tmp_path / "t.xml").write_text(LABELS)
    items, [problem] = read(f"{HEADER}{{}}\n{row}\n{{}}\n", "t.arff")
    assert [item.id for item in items] == ["t.arff:1", "t.arff:3"]
    assert "t.arff, line 9: " in problem


def test_an_arff_needs_a_sound_header_and_its_labels(read, tags, tmp_path):
    with pytest.raises(InputError, match=r"t\.arff, line 3: .*'C2'"):
        read(HEADER.replace("numeric", "string"), "t.arff")
    with pytest.raises(InputError, match=r"line 2: .*empty name"):
        read(HEADER.replace("C1", "''"), "t.arff")
    with pytest.raises(InputError, match="`labels`"):
        read(HEADER + "{2 1}", "t.arff")
    (tmp_path / "img/l.xml").write_text(LABELS)
    assert tags(None, "t.arff", labels=tmp_path / "img/l.xml") == {"t.arff:1": ("sky",)}
    with pytest.raises(InputError, match="'sky', which is not an attribute"):
        read(HEADER.replace("sky", "sun"), "t.arff", labels=tmp_path / "img/l.xml")


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs/limits.md").read_text("utf-8")
    figures = [
        f"{value // 2**20} MiB" if name.endswith("BYTES") else f"{value:,}"
        for name, value in vars(limits).items()
        if name.isupper()
    ]
    stated = re.findall(r"^\| [^|]+ \| (\d[^|]*) \|$", manual, re.MULTILINE)
    assert sorted(stated) == sorted(figures)


def test_an_object_in_a_cell_is_never_cut_into_tags(read):
    items, problems = read(
        'image,choice\na.jpg,"{""choices"":[""cat"",""sofa""]}"\nb.jpg,{draft}\n'
        'c.jpg,"{""x"": 1, ""y"": 2}"\nd.jpg,"[{""label"": ""a""}]"\n',
        tags_column="choice",
    )
    assert [item.tags for item in items] == [("cat", "sofa"), ("{draft}",)]
    assert ["not a plain list" in problem for problem in problems] == [True, True]
