"""Labels as other tools export them are read rightly, or refused by their cause."""

import io
import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from PIL import Image

import kcl
from kcl.pipelines.datasets.columns import TableOptions
from kcl.pipelines.datasets.loading import load
from kcl.pipelines.images.image_format import FormatRequest, ImageFormat
from kcl.pipelines.images.pixels import PixelReader
from kcl.prediction.reading import ImageReading
from kcl.prediction.resizing import NumpyFormat

LABELS = ["cat", "dog"] * 4


def png(number):
    file = io.BytesIO()
    Image.new("RGB", (4, 4), (number, 0, 0)).save(file, "PNG")
    return file.getvalue()


def photos(root, *folders):
    """Eight files, which take the folders in two halves."""
    paths = [f"{folders[number * len(folders) // 8]}/p{number}.png" for number in range(8)]
    for number, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(png(number))
    return paths


def table(file, paths, labels=LABELS):
    file.write_text(
        "".join(f"{a},{b}\n" for a, b in zip(["path", *paths], ["label", *labels], strict=True))
    )
    return file


def read(given, **options):
    """Each split's labels, by the photos' numbers."""
    data = load(given, FormatRequest(), table_options=TableOptions(**options))
    return [
        {
            int(image[0, 0, 0]): data.class_names[label]
            for image, label in zip(split.read(np.arange(len(split))), split.labels, strict=True)
        }
        for split in (data.train, data.test)
        if split
    ]


ALL = [dict(enumerate(LABELS))]


def test_a_table_above_the_splits_holds_the_test_images_out(tmp_path):
    table(tmp_path / "metadata.csv", photos(tmp_path, "train", "test"))
    assert [sorted(split) for split in read(tmp_path)] == [[0, 1, 2, 3], [4, 5, 6, 7]]


def beside_batches(root):
    return table(root / "labels.csv", photos(root, "batch_1", "batch_2"))


def in_json(root):
    images = [{"file_name": path} for path in photos(root, "images")]
    (root / "export.json").write_text(json.dumps({"images": images, "labels": LABELS}))
    return root / "export.json"


def in_xml(root):
    (root / "export.xml").write_text("".join(f'<image name="{p}"/>' for p in photos(root, "data")))
    return root / "export.xml"


def beside_each_image(root):
    for path, label in zip(photos(root, "first", "second"), LABELS, strict=True):
        (root / path).with_suffix(".txt").write_text(label)
    return root / "first/p0.txt"


@pytest.mark.parametrize("write", [beside_batches, in_json, in_xml, beside_each_image])
def test_a_folder_with_unread_labels_is_not_taken_for_classes(write, tmp_path):
    file = write(tmp_path)
    with pytest.raises(kcl.InputError, match=f"{file.name} seems to hold labels"):
        read(tmp_path)


def test_credits_captions_and_agreeing_labels_leave_class_folders_alone(tmp_path):
    paths = photos(tmp_path, "cat", "dog")
    labels = [path.partition("/")[0] for path in paths]
    table(tmp_path / "labels.csv", paths, labels)
    (tmp_path / "labels.json").write_text(json.dumps(dict(zip(paths, labels, strict=True))))
    (tmp_path / "LICENSE.txt").write_text(
        "".join(f"{path} CC-BY by {path[-5]}\n" for path in paths)
    )
    (tmp_path / "~$labels.xlsx").write_bytes(b"open in Excel")
    for path in paths:
        (tmp_path / path).with_suffix(".txt").write_text(f"A caption of {path}")
    assert read(tmp_path) == [dict(enumerate(labels))]


@pytest.mark.parametrize(
    ("label", "cause"),
    [("['cat']", "list"), ("Unlabeled", "no label"), ('"cat', "quote"), ("x" * 5000, "over 1000")],
    ids=["list", "unlabeled", "quote", "long"],
)
def test_a_cell_that_is_no_label_is_named_briefly(label, cause, tmp_path):
    file = table(tmp_path / "labels.csv", photos(tmp_path, "images"), [label, *LABELS[1:]])
    with pytest.raises(kcl.InputError, match=cause) as refusal:
        read(file)
    assert len(str(refusal.value)) < 300


def test_a_number_keeps_its_spelling_and_is_still_one_class(tmp_path):
    labels = ["00417", "2.0", "417", "2"] * 2
    [found] = read(table(tmp_path / "labels.csv", photos(tmp_path, "images"), labels))
    assert [found[number] for number in range(4)] == ["00417", "2"] * 2


def test_another_machines_paths_start_at_images_dir(tmp_path):
    paths = [f"C:\\work\\{path}" for path in photos(tmp_path / "here", "a", "b")]
    assert read(table(tmp_path / "labels.csv", paths), images_dir=str(tmp_path / "here")) == ALL


@pytest.mark.parametrize("blank", ["-1", ""])
def test_a_test_split_without_labels_is_left_out(blank, tmp_path):
    paths = photos(tmp_path, "train", "test")
    table(tmp_path / "train.csv", paths[:4], LABELS[:4])
    table(tmp_path / "test.csv", paths[4:], [blank] * 4)
    assert read(tmp_path) == [dict(enumerate(LABELS[:4]))]


@pytest.mark.parametrize("suffix", [".parquet", ".feather", None])
@pytest.mark.parametrize("holds_images", [False, True])
def test_parquet_and_arrow_tables(suffix, holds_images, tmp_path):
    paths = [str(tmp_path / path) for path in photos(tmp_path, "images")]
    cells = [{"bytes": png(number), "path": None} for number in range(8)]
    given = pa.table({"image": cells if holds_images else paths, "label": LABELS})
    if suffix:
        noted = json.dumps({"info": {"features": {"label": {"names": ["cat", "dog"]}}}})
        numbered = given.set_column(1, "label", [[0, 1] * 4])
        write = (
            pyarrow.parquet.write_table if suffix == ".parquet" else pyarrow.feather.write_feather
        )
        given = tmp_path / f"table{suffix}"
        write(numbered.replace_schema_metadata({"huggingface": noted}), given)
    assert read(given) == ALL


def test_an_open_file_is_read_and_base64_is_named():
    reading = ImageReading(ImageFormat(4, 4, 3), pixel_range=None, skip_unreadable=False)
    for given in (io.BytesIO(png(7)), [io.BytesIO(png(7))]):
        assert reading.source(given).read(np.arange(1))[0, 0, 0, 0] == 7
    with pytest.raises(kcl.InputError, match="Base64"):
        reading.source("data:image/png;base64," + "A" * 9000)


@pytest.mark.parametrize(("size", "mode"), [((60_000, 1), "RGB"), ((1000, 1000), "RGBA")])
def test_an_image_costs_memory_by_its_pixels(size, mode):
    file = io.BytesIO()
    Image.new(mode, size, (200, 90, 30, 128)[: len(mode)]).save(file, "PNG")
    tracemalloc.start()
    NumpyFormat(224, 224, 3).conform(PixelReader()(file.getvalue()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 25e6
