"""Labels in the forms in which people have them: right, or refused by name."""

import pytest

from qship import BadInputError
from qship.formats.labels import read_labels


def read(folder, content, name="labels.txt"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_labels(folder / name))


@pytest.mark.parametrize(
    "text",
    [
        "cat\r\nsea lion\r\nbird\r\n\r\n",
        "2 bird\n0 cat\n1 sea lion",
        "0,cat\n\n1,sea lion\n2,bird",
        "id;name;;\n2;bird;;\n1;sea lion;;\n0;cat;;\n;;;",
        '"index","label"\n"0","cat"\n"2","bird"\n"1","sea lion"',
        "bird\t2\ncat\t0\nsea lion\t1",
        "2.0,bird\n0.0,cat\n,\n1.0,sea lion",
        "sea lion 1\nbird 2\ncat 0",
        "1. cat\n2. sea lion\n3. bird",
        "0: 'cat',\n1: 'sea lion',\n2: 'bird'",
        '"cat"\n"sea lion"\n"bird"',
        '[\n"cat", "sea lion",\n"bird"]',
        '{"2": "bird", "0": "cat", "1": "sea lion"}',
        '{"bird": 2, "cat": 0, "sea lion": 1}',
        "{0: 'cat',\n 2: 'bird',\n 1: 'sea lion'}",
        '{"width": 8, "id2label": {"1": "sea lion", "0": "cat", "2": "bird"}}',
    ],
)
def test_each_form_gives_the_order_of_the_classes(tmp_path, text):
    assert read(tmp_path, text) == ["cat", "sea lion", "bird"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "names",
    [
        ["<10°C", "10-20°C", ">20°C"],
        ["猫", "犬", "кот"],
        ["1 star", "2 stars", "3 stars", "4 stars"],
        ["50 km/h", "30 km/h", "stop"],
        ["class 1", "class 0"],
        ["2", "0", "1"],
        ["0 people", "1 person", "2 people"],
        ["0 - 10 years", "10 - 20 years"],
        ["0:30", "1:00"],
        ["[PAD]", "[UNK]", "a"],
        ["{", '"', ",", "}"],
        ["tench, Tinca tinca", "label", "", "name"],
    ],
)
def test_names_stay_as_they_are(tmp_path, names, encoding):
    assert read(tmp_path, "\n".join(names).encode(encoding)) == names


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("cat\n猫".encode("shift_jis"), "UTF-8 encoding: line 2"),
        ("пёс".encode("cp1251"), "UTF-8 encoding: line 1"),
        ("cat\ndog".encode("utf-16-le"), "UTF-8 encoding"),
        ("0 cat\n1 dog\n5 bird", "has 5 where 2 belongs"),
        ("0,cat\n0,dog", "has 0 where 1 belongs"),
        ("2 bird\n1 cat\n3 dog", "part of its name"),
        ("My classes\n0 cat\n1 dog", "line 1, 'My classes', has no number"),
        ("0,/m/09x0r,Speech\n1,/m/0ytgt,Song", "several columns"),
        ('{"0": ["n01", "tench"]}', "neither a list of names"),
        ('{"0": "cat",\n"1": "dog"', "not a whole JSON"),
        ("id,name\nn01,cat\nn02,dog", "not each a number and a name"),
        ('["a\\nb"]', "line break"),
        ("- cat\n- dog", "bullets"),
        (" \n", "no labels"),
    ],
)
def test_other_forms_are_refused_by_name(tmp_path, content, cause):
    with pytest.raises(BadInputError, match=f"labels.txt.*{cause}"):
        read(tmp_path, content)
