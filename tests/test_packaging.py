"""These build the package and fetch its build tools, so `make test` leaves them out."""

import os
import subprocess
import sys
import sysconfig
import venv

import pytest
from packaging.requirements import Requirement

from tests.helpers import ROOT

pytestmark = pytest.mark.packaging


@pytest.mark.parametrize("kind", ["wheel", "git", "clone without symlinks"])
def test_an_install_runs_the_quickstart_beside_another_pipelines_package(kind, tmp_path):
    requirement = f"git+{ROOT.as_uri()}"
    if kind == "wheel":  # by way of an sdist, which is thereby checked too
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
        requirement = next(tmp_path.glob("*.whl"))
    if kind == "clone without symlinks":  # as Git for Windows makes it
        requirement = tmp_path / "clone"
        subprocess.run(["git", "clone", "-c", "core.symlinks=false", ROOT, requirement], check=True)
        assert (requirement / "kcl/pipelines").is_file()
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    subprocess.run([*pip, "install", "--no-deps", requirement], check=True)
    # The dependencies come from this environment. Its editable kcl does not: that is a .pth file.
    site = next(tmp_path.glob("env/lib/*/site-packages"))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert {path.name for path in site.iterdir() if not path.suffix} == {"kcl"}

    (tmp_path / "work/pipelines").mkdir(parents=True)
    (tmp_path / "work/pipelines/__init__.py").write_text("raise SystemExit('the wrong pipelines')")
    command = [python, "-m", "kcl.train"] if kind == "wheel" else [python.with_name("kcl"), "train"]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([*command, "--preset=quickstart"], cwd=tmp_path / "work", env=env, check=True)
    assert (tmp_path / "work/runs/quickstart/ccl_fp_plus/seed0/results.json").exists()


def test_the_pins_have_wheels_for_the_newest_python(tmp_path):
    """pip reads markers for the Python that runs it, so they are applied here."""
    pins = map(Requirement, (ROOT / "constraints.txt").read_text().split("\n")[:-1])
    newest = {"python_version": "3.14"}
    wanted = [f"{p.name}{p.specifier}" for p in pins if not p.marker or p.marker.evaluate(newest)]
    wanted.remove("promise==2.3")  # pure Python, and published as source alone
    pip = [sys.executable, "-m", "pip", "install", "--dry-run", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, "--python-version=3.14", "--only-binary=:all:", *wanted], check=True)
