"""Tables of labels, as other tools write them. Each gives what its clean twin gives."""

import json
import unicodedata

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kcl import InputError
from kcl.pipelines.datasets.columns import TableOptions
from kcl.pipelines.datasets.loading import load
from kcl.pipelines.images.image_format import FormatRequest

CLEAN = {1: "ant", 2: "bee", 3: "ant"}


def paint(path, shade):
    """An image that is known by its shade."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), shade).save(path)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for shade in CLEAN:
        paint(folder / f"images/00{shade}.png", shade)
    return folder


def labels_of(data, source):
    shades = source.read(np.arange(len(source)))[:, 0, 0, 0]
    return {
        int(shade): data.class_names[label]
        for shade, label in zip(shades, source.labels, strict=True)
    }


def loaded(folder, text, name="labels.csv", *, table=None, **options):
    (folder / name).write_text(text, "utf-8")
    table_options = TableOptions(**table or {})
    return load(folder / name, FormatRequest(), table_options=table_options, **options)


def read(*args, **options):
    data = loaded(*args, **options)
    return labels_of(data, data.train)


@given(
    path=st.sampled_from(["path", "File Name", "image_path", "image", "id"]),
    label=st.sampled_from(["label", "Class", "category", "breed"]),
    delimiter=st.sampled_from(",;\t"),
    title=st.sampled_from(["", "Survey of May\n\n", "\ufeff"]),
    index=st.booleans(),
    written=st.sampled_from(["images/00{}.png", "IMAGES\\00{}.PNG", "00{}.png", "00{}", "{}"]),
)
def test_any_usual_table_gives_the_same(photos, path, label, delimiter, title, index, written):
    rows = [["", label, path], *([str(n), name, written.format(n)] for n, name in CLEAN.items())]
    lines = [delimiter.join(row if index else row[1:]) for row in rows]
    assert read(photos, title + "\r\n".join(lines)) == CLEAN


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.txt", "images/001.png ant\nimages/002.png  bee\nimages/003.png\tant\n"),
        ("list.csv", "ant,001.png\nbee,002.png\nant,003.png\n"),
        ("wide.csv", "filename, ant, bee\n001.png, 1, 0\n002.png, 0, 1\n003.png, 1, 0\n"),
        ("long.csv", f"path,label,mask\n001,ant,{'9' * 200_000}\n002,bee,\n003,ant,\n"),
        (
            "rows.jsonl",
            "\n".join(json.dumps({"file_name": f"00{n}.png", "label": CLEAN[n]}) for n in CLEAN),
        ),
    ],
    ids=lambda value: value[:10],
)
def test_other_kinds_of_text(photos, name, text):
    assert read(photos, text, name) == CLEAN


def test_a_workbook_and_a_mapping_of_columns(photos):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [("id", "label"), *CLEAN.items()]:
        sheet.append(row)
    book.save(photos / "labels.xlsx")
    columns = {"file": [photos / f"images/00{n}.png" for n in CLEAN], "label": [*CLEAN.values()]}
    for table in (photos / "labels.xlsx", columns):
        data = load(table, FormatRequest())
        assert labels_of(data, data.train) == CLEAN


@pytest.mark.parametrize("name", ["metadata.csv", "train.csv"])
def test_a_folder_whose_labels_are_in_a_table(name, tmp_path):
    for shade in CLEAN:
        paint(tmp_path / f"images/{shade}.png", shade)
    rows = "".join(f"images/{n}.png,{label}\n" for n, label in CLEAN.items())
    (tmp_path / name).write_text("file_name,label\n" + rows)
    data = load(tmp_path, FormatRequest())
    assert labels_of(data, data.train) == CLEAN


def test_options_settle_what_is_ambiguous(tmp_path):
    paint(tmp_path / "day/1.png", 1)
    paint(tmp_path / "night/1.png", 2)
    text = "shot,class,category\n1.png,ant,insect\n"
    table = {}
    for option, value in [
        ("path_column", "shot"),
        ("label_column", "category"),
        ("images_dir", str(tmp_path / "night")),
    ]:
        with pytest.raises(InputError, match=option):
            read(tmp_path, text, table=table)
        table[option] = value
    assert read(tmp_path, text, table=table) == {2: "insect"}


def test_names_match_as_on_a_mac_and_may_begin_with_a_tilde(tmp_path):
    paint(tmp_path / unicodedata.normalize("NFD", "Café/1.png"), 1)
    paint(tmp_path / "~2.png", 2)
    assert read(tmp_path, "path,label\ncafé/1.png,a\n~2.png,b") == {1: "a", 2: "b"}


def test_a_number_is_one_class_in_any_spelling(photos):
    text = "id,label\n001,1\n002,1.0\n003,001\n"
    assert {*read(photos, text).values()} == {"1"}
    assert {*read(photos, text, known=["01"]).values()} == {"01"}
    assert {*read(photos, text, class_names=["ant", "bee"]).values()} == {"bee"}


@pytest.mark.parametrize(
    "text",
    [
        "id,label,split\n001,ant,train\n002,bee,Training\n003,ant,val\n",
        "id,label,is_valid\n001,ant,False\n002,bee,False\n003,ant,True\n",
        "id,label,set\n001,ant,train\n002,bee,train\n003,ant,valid\n004,,test\n",
    ],
)
def test_a_column_of_splits_keeps_images_out_of_training(photos, text):
    data = loaded(photos, text)
    assert labels_of(data, data.train) == {1: "ant", 2: "bee"}
    assert labels_of(data, data.for_scoring()) == {3: "ant"}


def test_a_split_is_not_used_as_the_other(photos):
    with pytest.raises(InputError, match="in its test split"):
        loaded(photos, "id,label,split\n001,ant,test\n").check_trainable()
    with pytest.raises(InputError, match="test split has no labels"):
        loaded(photos, "id,label,split\n001,ant,train\n002,,test\n").for_scoring()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((f"id,label\n001,{mark}", "line 2 has no label") for mark in ("", "#N/A", "nan")),
        ("id,label\n001,ant\n001,bee", "line 3 gives 001 the label 'bee'"),
        ("id,label,split\n001,ant,train\n001,ant,test", "the split 'test'"),
        ("id,label,split\n001,ant,fold1", "the split 'fold1'"),
        ("id,ant,bee\n001,1,1", "one label for each image"),
        ("id,label\n001,ant, red", "more cells"),
        ("path,label,score,novelty,unknown\n001,1-Mar,1,0,False", "a spreadsheet may have made"),
    ],
)
def test_a_doubtful_row_is_refused_by_its_line(photos, text, expected):
    with pytest.raises(InputError, match=expected):
        read(photos, text)


def test_wrong_paths_are_refused_before_all_rows_are_read(photos):
    rows = "".join(f"gone/{n}.png,ant\n" for n in range(100))
    with pytest.raises(InputError, match=r"gone/0\.png .No such file"):
        read(photos, f"path,label\n{rows}a row without a label")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("photos.zip", b"PK\3\4" + bytes(60), "an archive"),
        ("photos.tar.gz", b"\x1f\x8b\x08" + bytes(60), "an archive"),
        ("digits.npz", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("cat.jpg", b"\xff\xd8\xff\xe0" + bytes(60), "a single image"),
        ("labels.parquet", b"PAR1", "no whole Parquet"),
        ("labels.sqlite", b"SQLi", "no kind of file that kcl takes"),
        ("labels.xlsx", b"PK\3\4", "no whole workbook"),
    ],
)
def test_a_file_that_is_no_data_is_named_for_what_it_is(name, content, expected, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=expected):
        load(tmp_path / name, FormatRequest())
