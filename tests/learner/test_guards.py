"""The limits on an update, and what its report shows."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest

import kcl
from kcl import evaluate, update
from tests.helpers import write_folder
from tests.learner.conftest import files_in, named, new_learner

TEST = named(range(4), 20, "test")
RUINOUS = named([0], 60, skip=40)[0], ["nought"] * 60  # zeros under a second name


def test_one_ruined_class_is_caught_where_the_mean_passes(learner):
    with pytest.raises(kcl.UpdateRejected, match="'zero' would lose") as rejection:
        learner.learn(RUINOUS, max_forgetting=40, max_class_drop=30)
    report = rejection.value.report
    assert learner.class_names == ["one", "two", "zero"]
    assert next(iter(report.class_changes)) == "zero"
    assert {each[:2] for each in report.confusions[:2]} == {("zero", "nought"), ("nought", "zero")}
    held_out = {example.id for example in learner.examples() if example.held_out}
    lost = [each for each in report.regressions if each.label == "zero"]
    assert 100 * len(lost) / 9 == pytest.approx(-report.class_changes["zero"])
    assert all(each.image.split()[1] in held_out for each in lost)
    learner.learn(RUINOUS, max_class_drop=-report.class_changes["zero"])


def test_each_new_class_must_reach_the_least_accuracy(learner):
    data = np.concatenate([named([3])[0], named([0], 1, skip=40)[0]]), ["three"] * 20 + ["odd"]
    scored_on = np.concatenate([TEST[0], named([1], 5, "test", 30)[0]]), [*TEST[1], *["odd"] * 5]
    with pytest.raises(kcl.UpdateRejected, match=r"^'odd' would score 0\.00%, and the limit is 30"):
        learner.learn(data, eval_data=scored_on, min_new_accuracy=30)
    assert learner.learn(named([3]), eval_data=TEST, min_new_accuracy=30).new_accuracy >= 30


@pytest.mark.parametrize(
    ("guard", "name"), [("max_class_drop", "zero"), ("min_new_accuracy", "one")]
)
@pytest.mark.parametrize(("options", "count"), [({}, 1), ({"method": "er", "min_steps": 0}, 4)])
def test_a_guard_that_has_nothing_to_score_is_refused(guard, name, options, count):
    learner = new_learner(**options)
    learner.learn(named([0], count))
    with pytest.raises(kcl.InputError, match=f"{guard} cannot be checked.*'{name}'"):
        learner.learn(named([1], count), dry_run=True, **{guard: 5})


def test_regressions_are_the_images_that_predict_now_gets_wrong():
    learner = new_learner("finetune", freeze_backbone=False, learning_rate=0.02, min_steps=50)
    learner.learn(named(range(3)))
    before = np.array([p.label for p in learner.predict(TEST[0])])
    report = learner.learn(named([3]), eval_data=TEST)
    after = np.array([p.label for p in learner.predict(TEST[0])])
    rows = np.flatnonzero((before == TEST[1]) & (after != TEST[1]))
    assert len(rows)
    assert [(each.image, each.predicted) for each in report.regressions] == [
        (f"image {row}", after[row]) for row in rows
    ]


def test_swapped_labels_head_the_suspects():
    images, labels = named([0, 1, 4], 40)
    labels[[3, 50]] = "one", "zero"
    suspects = new_learner().learn((images, labels)).suspects
    assert {(s.image, s.predicted) for s in suspects[:2]} == {
        ("image 3", "zero"),
        ("image 50", "one"),
    }
    assert len(suspects) < 6


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_rejection_is_one_json_object_and_a_page_in_which_names_stay_text(
    learner, tmp_path, capsys
):
    learner.save(tmp_path / "model")
    name, stored = "<script>&amp;\"'", files_in(tmp_path / "model")
    data = write_folder(tmp_path / "<u>data", RUINOUS[0], [name] * 60)
    (data / name / "<i>.jpg").write_bytes(b"broken")
    flags = [f"--model={tmp_path}/model", f"--eval_data={write_folder(tmp_path / '<u>', *TEST)}"]
    more = [f"--data={data}", f"--report={tmp_path}/page.html", "--json", "--skip_unreadable"]
    assert update.main([*flags, *more, "--max_class_drop=5"]) == 3
    printed = json.loads(capsys.readouterr().out)
    assert (printed["images"], printed["saved"], printed["new_classes"]) == (60, False, [name])
    assert "'zero' would lose" in printed["rejected"]
    assert list(printed["skipped"]) == [str(data / name / "<i>.jpg")]
    assert files_in(tmp_path / "model") == stored

    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert not page.tags & {"script", "u", "i"}
    assert all(text in page.text for text in (name, "<i>.jpg", printed["regressions"][0]["image"]))
    assert page.sources
    assert all(source.startswith("data:image/jpeg") for source in page.sources)

    assert update.main([*flags, *more]) == 0
    assert json.loads(capsys.readouterr().out)["version"] == 2
    assert evaluate.main([flags[0], "--json", "--version=1"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == learner.evaluate().accuracy
