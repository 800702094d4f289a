import importlib.metadata

import pytest

from kcl import doctor
from kcl.experiments import checkup
from kcl.experiments.run import Run
from kcl.nn.optimization import Group

pytestmark = pytest.mark.system


@pytest.fixture(autouse=True)
def small_photos(monkeypatch):
    monkeypatch.setattr(checkup, "_PHOTOS", 20)
    monkeypatch.setattr(checkup, "_ON_PHOTOS", checkup._ON_PHOTOS | {"backbone": "mlp", "width": 2})


def titles(out, status):
    return [line[10:].split(":")[0] for line in out.splitlines() if line.startswith(status)]


def test_a_sound_machine_passes(capsys):
    assert doctor.main(["--strategy=mirrored", "--devices=2", "--precision=mixed_bfloat16"]) == 0
    out = capsys.readouterr().out
    assert titles(out, "ok") == ["ccl_fp_plus", "napa_vq", "Resuming", "Photos of 224 pixels"]
    assert all(text in out for text in ("tensorflow 2.", "2 CPUs", "precision=mixed_bfloat16"))


def test_each_fault_is_found_and_its_fix_named(monkeypatch, capsys):
    apply, resume, version = Group.apply, Run._resume, importlib.metadata.version

    def doubled_on_replicas(self, gradients, first_task):
        factor = checkup.tf.distribute.get_strategy().num_replicas_in_sync
        apply(self, [g if g is None else factor * g for g in gradients], first_task)

    def forgetful(self, *state):
        resume(self, *state)
        self.method.teacher.take_snapshot()

    monkeypatch.setattr(Group, "apply", doubled_on_replicas)
    monkeypatch.setattr(Run, "_resume", forgetful)
    monkeypatch.setattr(
        importlib.metadata, "version", lambda n: "3.16" if n == "keras" else version(n)
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert doctor.main(["--strategy=mirrored", "--devices=2"]) == 1
    out = capsys.readouterr().out
    assert titles(out, "FAILED")[2:] == ["ccl_fp_plus", "napa_vq", "Resuming"]
    assert "Install the gpu extra" in out
    assert "keras is 3.16. Run pip install 'keras<3.16" in out
