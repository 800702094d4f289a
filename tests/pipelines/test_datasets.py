import io
import os
import unicodedata

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

from kcl import InputError
from kcl.experiments.run import Run
from kcl.pipelines.datasets import arrays
from kcl.pipelines.datasets.loading import load, load_named
from kcl.pipelines.images.decoding import decode
from kcl.pipelines.images.image_format import FormatRequest, ImageFormat
from kcl.store import migrations
from kcl.train import read_experiment
from tests.helpers import digits, write_folder

ANY = FormatRequest()


def everything(source):
    return source.read(np.arange(len(source)))


def assert_holds(source, images, labels):
    assert source.labels.tolist() == list(labels)
    np.testing.assert_array_equal(everything(source), images)


# Folders


def test_a_folder_as_people_have_it_equals_a_clean_one(tmp_path):
    images = digits(range(2), 5)[0].squeeze()[:, :, :6]
    names = ["café au lait"] * 5 + ["花"] * 5
    clean = load(write_folder(tmp_path / "clean", images, names), ANY)

    coffee = tmp_path / "messy" / unicodedata.normalize("NFD", "café au lait")
    flower = tmp_path / "messy/花"
    for folder in (coffee / "2024/march", flower / "__MACOSX", tmp_path / "messy/__MACOSX/花"):
        folder.mkdir(parents=True)
    grey = [Image.fromarray(image) for image in images]
    turned = Image.Exif()
    turned[0x0112] = 6
    grey[0].save(coffee / "A B.PNG")
    grey[1].convert("RGBA").save(coffee / "2024/march/b.png")
    grey[2].convert("P").save(coffee / "c.bmp")
    grey[3].save(coffee / "really a png.jpg", "PNG")
    grey[4].save(coffee / "no extension", "PNG")
    grey[5].convert("RGB").save(flower / "e.webp", lossless=True)
    grey[6].transpose(Image.Transpose.ROTATE_90).save(flower / "phone.png", exif=turned)
    grey[7].convert("CMYK").save(flower / "print.tiff")
    Image.fromarray(images[8].astype(np.uint16) * 257).save(flower / "deep.png")
    grey[9].convert("LA").save(flower / "ünï.png")
    for name in (
        ".DS_Store",
        "Thumbs.db",
        "notes.txt",
        "._e.webp",
        "__MACOSX/x.png",
        "../README.md",
    ):
        (flower / name).write_bytes(b"not an image")
    (coffee / "circle").symlink_to(coffee)

    messy = load(tmp_path / "messy", ANY)
    assert (messy.class_names, messy.fingerprint) == (clean.class_names, clean.fingerprint)
    assert_holds(messy.train, everything(clean.train), clean.train.labels)


def test_jpeg_in_cmyk_or_with_a_rotation_comes_out_upright_rgb():
    image, turned = Image.new("RGB", (32, 16), (200, 30, 30)), Image.Exif()
    turned[0x0112] = 6
    image.convert("CMYK").transpose(Image.Transpose.ROTATE_90).save(
        file := io.BytesIO(), "JPEG", exif=turned
    )
    np.testing.assert_allclose(decode(file).astype(int), image, atol=3)


def test_mixed_sizes_become_one(tmp_path):
    images = [np.full(shape, 7, np.uint8) for shape in [(5, 9), (300, 20)]]
    assert_holds(
        load(write_folder(tmp_path, images, "ab"), ANY).train, np.full((2, 224, 224, 3), 7), [0, 1]
    )


@pytest.mark.parametrize(
    ("resize", "expected"),
    [("stretch", 85), ("crop", 255), ("crop_margin", 255), ("crop_only", 255)],
)
def test_a_crop_keeps_the_centre(resize, expected):
    image = np.pad(np.full((16, 16, 1), 255, np.uint8), [(0, 0), (16, 16), (0, 0)])
    assert ImageFormat(8, 8, 1, resize).conform(image).mean() == pytest.approx(expected, abs=1)


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "data", digits(range(2), 2)[0], ["cat", "cat", "dog", "dog"])


def test_all_corrupt_images_are_named(folder):
    (folder / "cat/empty.jpg").touch()
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    Image.fromarray(noise).save(folder / "dog/cut.jpg")
    os.truncate(folder / "dog/cut.jpg", 900)
    with pytest.raises(InputError, match=r"empty\.jpg.*cut\.jpg"):
        load(folder, ANY)


@pytest.mark.parametrize("side", [15812, 20000])
def test_an_image_past_the_limit_is_refused_from_its_header(side, folder):
    Image.new("1", (1, 1)).save(folder / "cat/huge.bmp")
    with (folder / "cat/huge.bmp").open("r+b") as file:
        file.seek(18)
        file.write(np.int32([side, side]).tobytes())
    with pytest.raises(InputError, match=r"huge\.bmp \(more than 250,000,000 pixels"):
        load(folder, ANY)


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ("bird/", "No images in 'bird'"),
        ("Cat/", "only in case"),
        ("cat /", "outer spaces"),
        ("a\nb/", "printable"),
        ("x.jpg", "outside any class"),
    ],
)
def test_a_doubtful_folder_is_refused(made, expected, folder):
    (folder / made).mkdir() if made.endswith("/") else (folder / made).touch()
    with pytest.raises(InputError, match=expected):
        load(folder, ANY)


def test_train_and_validation_subfolders(tmp_path):
    images = digits(range(3), 1)[0]
    write_folder(tmp_path / "Train", images[:2], "ab")
    write_folder(tmp_path / "val", images[2:], "b")
    write_folder(tmp_path, images[:1], ["test"])  # unlabelled
    assert_holds(load(tmp_path, ANY).test, images[2:].repeat(3, -1), [1])


def test_pictures_of_trains_are_a_class(tmp_path):
    data = load(write_folder(tmp_path, digits(range(2), 1)[0], ["bus", "train"]), ANY)
    assert (data.class_names, data.test) == (("bus", "train"), None)


def test_tiny_imagenets_official_layout(tmp_path):
    images = digits(range(4), 1)[0]
    write_folder(tmp_path / "train", images[:2], ["n02/images", "n01/images"], ".JPEG")
    write_folder(tmp_path / "val", images[2:], ["images"] * 2, ".JPEG")
    write_folder(tmp_path / "test", images[2:], ["images"] * 2, ".JPEG")
    (tmp_path / "train/n01/n01_boxes.txt").write_text("1.JPEG\t0\t0\t7\t7\n")
    (tmp_path / "val/val_annotations.txt").write_text(
        "0.JPEG\tn02\t0\t0\t7\t7\n1.JPEG\tn01\t0\t0\t7\t7\n"
    )
    data = load_named(str(tmp_path), ANY)
    assert data.class_names == ("n01", "n02")
    assert_holds(
        data.test, [decode(tmp_path / f"val/images/{i}.JPEG").repeat(3, -1) for i in (1, 0)], [0, 1]
    )


# Arrays and tf.data

IMAGES, LABELS = digits([2, 7], 3)
NAMES = np.array(["two", "seven"]).repeat(3)


def pairs(labels=LABELS):
    return tf.data.Dataset.from_tensor_slices((IMAGES, labels))


@pytest.mark.parametrize(
    "form",
    [
        lambda: ((IMAGES, LABELS), None),
        lambda: ((IMAGES.squeeze(), LABELS[:, None]), None),
        lambda: ((list(IMAGES), ["2"] * 3 + ["7"] * 3), None),
        lambda: ((IMAGES / 255, LABELS), (0, 1)),
        lambda: ((IMAGES / 127.5 - 1, LABELS), (-1, 1)),
        lambda: (pairs(), None),
        lambda: (pairs().batch(4), None),
        lambda: (pairs(LABELS.astype(str)).filter(lambda *_: True), None),
        lambda: (pairs().repeat().filter(lambda *_: True).take(6), None),
    ],
)
def test_every_form_gives_the_same_data(form):
    given, pixel_range = form()
    data = load(given, ANY, pixel_range)
    assert data.class_names == ("2", "7")
    assert data.fingerprint == load((IMAGES, LABELS), ANY).fingerprint
    assert_holds(data.train, IMAGES, [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (lambda: ((IMAGES / 255, LABELS), None), "range must be stated"),
        (lambda: ((IMAGES * 1.0, LABELS), (0, 1)), "outside the stated"),
        (lambda: ((IMAGES * np.nan, LABELS), (0, 1)), "outside the stated"),
        (lambda: ((IMAGES, LABELS[1:]), None), "6 images but 5 labels"),
        (lambda: ((IMAGES[:0], LABELS[:0]), None), "no images"),
        (lambda: ((IMAGES, np.eye(6) / 2), None), "one class name or integer"),
        (lambda: ((IMAGES.transpose(0, 3, 1, 2), LABELS), None), "Expected images of shape"),
        (lambda: (pairs().repeat(), None), "infinite"),
        (lambda: (pairs().repeat().filter(lambda *_: True).batch(2), None), "infinite"),
        (lambda: (tf.data.Dataset.range(3), None), "pairs"),
    ],
)
def test_unusable_arrays_are_explained(form, expected):
    given, pixel_range = form()
    with pytest.raises(InputError, match=expected):
        load(given, ANY, pixel_range)


def test_an_endless_generator_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(arrays, "MAX_STREAMED_IMAGES", 20)
    endless = tf.data.Dataset.from_generator(
        lambda: iter(lambda: (IMAGES[0], 1), None), output_signature=pairs().element_spec
    )
    with pytest.raises(InputError, match="over 20 images"):
        load(endless, ANY)


def test_a_truncated_or_incomplete_npz_is_named(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, x_train=IMAGES)
    with pytest.raises(InputError, match="lacks y_train"):
        load(path, ANY)
    os.truncate(path, 200)
    with pytest.raises(InputError, match=r"data\.npz cannot be read"):
        load(path, ANY)


# tensorflow-datasets


class KclDigits(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=n) for n in ("fixed", "mixed")]  # noqa: RUF012

    def _info(self):
        shape = (8, 8, 1) if self.builder_config.name == "fixed" else (None, None, 1)
        features = {
            "image": tfds.features.Image(shape=shape),
            "label": tfds.features.ClassLabel(names=["two", "seven"]),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, downloads):
        return {"train": self._generate_examples(), "test": self._generate_examples()}

    def _generate_examples(self):
        yield from enumerate({"image": i, "label": n} for i, n in zip(IMAGES, NAMES, strict=True))


@pytest.mark.parametrize("config", ["fixed", "mixed"])
def test_a_tfds_set_is_decoded_once(config, tmp_path, monkeypatch):
    request = FormatRequest((8, 8), 1)
    first = load_named(f"kcl_digits/{config}", request, data_dir=tmp_path)
    monkeypatch.delattr(tfds, "builder")
    data = load_named(f"kcl_digits/{config}", request, data_dir=tmp_path)
    assert (data.class_names, data.fingerprint) == (("two", "seven"), first.fingerprint)
    named = zip(everything(data.test), np.array(data.class_names)[data.test.labels], strict=True)
    assert {(i.tobytes(), n) for i, n in named} == {
        (i.tobytes(), n) for i, n in zip(IMAGES, NAMES, strict=True)
    }


def test_a_truncated_tfds_file_is_named(tmp_path):
    load_named("kcl_digits", ANY, data_dir=tmp_path)
    os.truncate(next(tmp_path.rglob("*train.tfrecord*")), 300)
    with pytest.raises(InputError, match="kcl_digits is damaged"):
        load_named("kcl_digits", ANY, data_dir=tmp_path)


def test_data_that_cannot_be_downloaded_says_how_to_supply_it(tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError("no route to host")

    monkeypatch.setattr(KclDigits, "_split_generators", offline)
    with pytest.raises(
        InputError, match=r"kcl_digits is not in .*no route to host.*\n.*--data_dir"
    ):
        load_named("kcl_digits", ANY, data_dir=tmp_path)


@pytest.mark.parametrize(
    ("labelled", "first_release", "expected"),
    [
        (True, False, ("test", 2)),
        (False, False, ("official validation", 4)),
        (True, True, ("official validation", 4)),
    ],
)
def test_a_labelled_test_split_comes_first(
    labelled, first_release, expected, tmp_path, monkeypatch
):
    def splits(*_):
        def examples(count, labelled=True):
            return enumerate(
                {"image": IMAGES[i], "label": i % 2 if labelled else -1} for i in range(count)
            )

        return {"train": examples(4), "validation": examples(4), "test": examples(2, labelled)}

    monkeypatch.setattr(KclDigits, "_split_generators", splits)
    flags = ["--dataset=kcl_digits", f"--data_dir={tmp_path}", "--tasks=1", "--backbone=mlp"]
    run = Run(
        read_experiment(flags)[0], begun=migrations.run_description({}) if first_release else None
    )
    assert (run.description["evaluated_on"], len(run.benchmark.tasks[0].test)) == expected
    # A run that took over the first release's choice with a base task resumes with it too.
    resumed = Run(read_experiment(flags)[0], begun=run.description)
    assert resumed.description == run.description


@pytest.mark.parametrize(("name", "is_validation"), [("test", False), ("val", True)])
def test_a_folders_held_out_split_keeps_its_name(name, is_validation, tmp_path):
    for split in ("train", name):
        write_folder(tmp_path / split, IMAGES, NAMES)
    assert load(tmp_path, ANY).test_is_validation == is_validation


def test_instructions_for_a_download_by_hand_are_shown_whole(tmp_path):
    with pytest.raises(
        InputError, match=r"(?s)downloads/manual.*ILSVRC2012_img_val.tar.*image-net"
    ):
        load_named("imagenet2012", ANY, data_dir=tmp_path)


def test_a_remote_data_dir_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="--data_dir cannot be a gs://"):
        load_named("kcl_digits", ANY, data_dir="gs://bucket")
    monkeypatch.setenv("TFDS_DATA_DIR", "gs://bucket")
    with pytest.raises(InputError, match="TFDS_DATA_DIR cannot be a gs://"):
        load_named("kcl_digits", ANY)
    assert not any(tmp_path.iterdir())
