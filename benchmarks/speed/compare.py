"""Times kcl and its peers in alternation. `make benchmark` sets up the peers and runs this.

    python benchmarks/speed/compare.py PEERS_PYTHON [CASE...]

Each line gives the median, the range and the ratio to the first line of its table.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from kcl.backend.machine import cpu_info
from kcl.pipelines.images.sample_photos import write_sample_photos

HERE = Path(__file__).parent
Command = list[Any]

_WITHOUT_WINOGRAD = "import kcl.backend.winograd as w; w.pays_off = lambda *_: False"
_RUN_SCRIPT = (
    f"import runpy, sys; sys.path.insert(0, {str(HERE)!r}); del sys.argv[0]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def show(title: str, samples: dict[str, list[float]]) -> None:
    print(f"\n{title}")
    first = statistics.median(next(iter(samples.values())))
    for name, own in samples.items():
        median, spread = statistics.median(own), f"{min(own):.4g} to {max(own):.4g}"
        print(f"  {name:28}{median:8.4g}  {spread:18}{median / first:6.2f}", flush=True)


def time_steps(
    title: str, commands: dict[str, Command], rounds: int, unit: str = "step", warm_up: int = 1
) -> None:
    """The processes stay alive and take turns. The rounds that warm up are not counted."""
    samples: dict[str, list[float]] = {name: [] for name in commands}
    with contextlib.ExitStack() as stack:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = {
            name: stack.enter_context(subprocess.Popen([*map(str, command)], **pipes))
            for name, command in commands.items()
        }
        for process in processes.values():
            process.stdout.readline()
        for _ in range(warm_up + rounds):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                samples[name].append(float(process.stdout.readline()))
    show(f"{title}: milliseconds a {unit}", {name: own[warm_up:] for name, own in samples.items()})


class Finished(NamedTuple):
    seconds: float
    megabytes: float
    accuracy: float | None
    train_seconds: float | None


def run_whole(command: Callable[[str], Command], exit_code: int = 0) -> Finished:
    """`command` gets an empty folder. Its accuracy is in results.json there, or its last word."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen([*map(str, command(folder))], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        measured = time.perf_counter() - start, usage.ru_maxrss / 1024
        output.seek(0)
        if os.waitstatus_to_exitcode(status) != exit_code:
            sys.exit(output.read())
        if Path(folder, "results.json").exists():
            results = json.loads(Path(folder, "results.json").read_text())
            scores = results.get("class_il") or results["domain_il"]
            return Finished(
                *measured, scores["average_accuracy"], results["timing"]["train_seconds"]
            )
        with contextlib.suppress(ValueError, IndexError):
            return Finished(*measured, float(output.read().split()[-1]), None)
        return Finished(*measured, None, None)


def run_server(command: Command, photos: Path) -> Finished:
    """Times it until it is ready, and reads its peak memory once it has labelled the photos."""
    start = time.perf_counter()
    with subprocess.Popen([*command, "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        address = server.stdout.readline().split()[-1].rstrip("/")
        seconds = time.perf_counter() - start
        for photo in photos.glob("*/*"):
            urllib.request.urlopen(f"{address}/predict", photo.read_bytes()).close()
        status = Path(f"/proc/{server.pid}/status").read_text()
        server.terminate()
    return Finished(seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1024, None, None)


def show_runs(title: str, runs: dict[str, list[Finished]], *fields: str) -> None:
    for field in fields:
        samples = {name: [getattr(run, field) for run in own] for name, own in runs.items()}
        show(f"{title}: {field.replace('_', ' ')}", samples)


def kcl_train(*flags: str) -> Callable[[str], Command]:
    return lambda folder: [sys.executable, "-m", "kcl.train", *flags, f"--run_dir={folder}"]


def kcl_steps(task: int, steps: int, *flags: str) -> Command:
    return [sys.executable, HERE / "with_kcl.py", task, steps, *flags]


class Cases:
    def __init__(self, peers: str, folder: Path) -> None:
        self._peers, self._folder = peers, folder

    def _arrays(self, dataset: str) -> Path:
        """kcl's own copy of the data, for the peers."""
        path = self._folder / f"{dataset}.npz"
        if not path.exists():
            subprocess.run([sys.executable, HERE / "export_arrays.py", dataset, path], check=True)
        return path

    def _pytorch(self, dataset: str, *flags: str) -> Command:
        return [self._peers, HERE / "plain_pytorch.py", self._arrays(dataset), *flags]

    def mnist_step(self) -> None:
        for method in ("er", "ccl_fp_plus"):
            pytorch = self._pytorch("mnist", f"--method={method}", "--steps=1200")
            commands = {
                "kcl": kcl_steps(2, 1200, "--preset=splitmnist_ccl", f"--method={method}"),
                "PyTorch": pytorch,
                "PyTorch, one thread": [*pytorch, "--threads=1"],
            }
            time_steps(f"Split MNIST, {method}", commands, rounds=7)

    def _as_installed(self, *command: Any) -> Command:
        """Keras imports scikit-learn if it can, and a plain install of kcl does not bring it."""
        (self._folder / "hidden").mkdir(exist_ok=True)
        (self._folder / "hidden/sklearn.py").write_text("raise ImportError")
        return ["env", f"PYTHONPATH={self._folder / 'hidden'}", sys.executable, *command]

    def mnist_run(self) -> None:
        runs: dict[str, list[Finished]] = {}
        for seed in range(5):
            for name, command in self._mnist_runs(seed).items():
                runs.setdefault(name, []).append(run_whole(command))
        show_runs("Split MNIST, er as a whole process", runs, "seconds")
        del runs["import keras"]
        show_runs("Split MNIST, er as a whole process", runs, "accuracy")

    def _mnist_runs(self, seed: int) -> dict[str, Callable[[str], Command]]:
        arrays, flag = self._arrays("mnist"), f"--seed={seed}"
        train = self._as_installed("-m", "kcl.train", "--preset=splitmnist_er", flag)
        return {
            "kcl": lambda to: [*train, f"--run_dir={to}"],
            "Avalanche": lambda to: [self._peers, HERE / "with_avalanche.py", arrays, to, seed],
            "PyTorch": lambda _: self._pytorch("mnist", "--method=er", flag),
            "import keras": lambda _: self._as_installed("-c", "import keras"),
        }

    def mnist_accuracy(self) -> None:
        runs: dict[str, list[Finished]] = {"kcl": [], "PyTorch": []}
        for flag in (f"--seed={seed}" for seed in range(5)):
            pytorch = self._pytorch("mnist", "--method=ccl_fp_plus", flag)
            runs["kcl"].append(run_whole(kcl_train("--preset=splitmnist_ccl", flag)))
            runs["PyTorch"].append(run_whole(lambda _, pytorch=pytorch: pytorch))
        show_runs("Split MNIST, ccl_fp_plus", runs, "accuracy")

    def cifar_step(self) -> None:
        same_loss = "--supervised_similarity=cosine"
        for width, steps in ((20, 20), (64, 5)):
            own = f"--width={width}"
            pytorch = self._pytorch("cifar10", "--method=ccl_fp_plus", own, f"--steps={steps}")
            commands = {
                "kcl": kcl_steps(2, steps, "--preset=splitcifar10_ccl", own, same_loss),
                "PyTorch": pytorch,
                "PyTorch, channels last": [*pytorch, "--channels_last"],
            }
            time_steps(f"Split CIFAR-10, ccl_fp_plus, width {width}", commands, rounds=9)

    def napa_step(self) -> None:
        print("\nNAPA-VQ, CIFAR-100, an incremental task", flush=True)
        subprocess.run([sys.executable, HERE / "napa_shares.py"], check=True)

    def napa_beside_pytorch(self) -> None:
        pytorch = [self._peers, HERE / "napa_pytorch.py"]
        commands = {
            "kcl": [sys.executable, HERE / "napa_shares.py", "--rounds"],
            "PyTorch": pytorch,
            "PyTorch, channels last": [*pytorch, "--channels_last"],
        }
        time_steps("NAPA-VQ, CIFAR-100, an incremental task", commands, rounds=3)

    def _photos(self, count: int) -> Path:
        folder = self._folder / f"photos{count}"
        if not folder.exists():
            originals = [Image.fromarray(pixels) for pixels in load_sample_images().images]
            write_sample_photos(folder, count, originals)
        return folder

    def _large_photos(self, count: int) -> Path:
        """Enlarged to 12 megapixels, with grain that makes their files as large as a phone's."""
        folder = self._folder / f"large{count}"
        random = np.random.default_rng(0)
        grain = random.normal(0, 4, (3000, 4000, 1)).astype(np.int16)
        for path in self._photos(count).glob("*/*"):
            enlarged = np.asarray(Image.open(path).resize((4000, 3000), Image.Resampling.BILINEAR))
            (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
            photo = Image.fromarray(np.clip(enlarged + grain, 0, 255).astype(np.uint8))
            photo.save(folder / path.parent.name / path.name, quality=90)
        return folder

    def photo_input(self) -> None:
        ours = [sys.executable, HERE / "input_kcl.py", self._photos(1536)]
        theirs = [self._peers, HERE / "input_pytorch.py"]
        one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
        commands = {
            "kcl": ours,
            "torchvision": [*theirs, "float", self._photos(1536)],
            "torchvision, uint8": [*theirs, "uint8", self._photos(1536)],
            "kcl, one core": [*one_core, *ours],
            "torchvision, one core": [*one_core, *theirs, "float", self._photos(1536)],
        }
        time_steps("The ImageNet training input", commands, rounds=4, unit="photo")

    def _learners(self, *arguments: Any) -> dict[str, Command]:
        return {
            "kcl": [sys.executable, HERE / "learning_kcl.py", *arguments],
            "PyTorch": [self._peers, HERE / "learning_pytorch.py", *arguments],
        }

    def _teach(self, backbone: str, rounds: int) -> None:
        commands = self._learners("learn", backbone, self._photos(1000))
        if "bf16" in cpu_info():
            commands |= {f"{name}, bfloat16": [*own, "bfloat16"] for name, own in commands.items()}
        again = self._learners("again", backbone, self._photos(1010))
        commands["kcl, again with 10 new"] = again["kcl"]
        time_steps(f"Teaching 1,000 photos, {backbone}", commands, rounds, "photo", warm_up=0)

    def resnet_learning(self) -> None:
        self._teach("resnet18", rounds=3)

    def dinov2_learning(self) -> None:
        self._teach("dinov2", rounds=2)

    def large_photos(self) -> None:
        commands = self._learners("learn", "resnet18", self._large_photos(200))
        time_steps("Teaching 200 photos of 12 megapixels", commands, 3, "photo", warm_up=0)

    def photo_prediction(self) -> None:
        for backbone in ("resnet18", "dinov2"):
            commands = self._learners("predict", backbone, self._photos(40))
            time_steps(f"One photo at a time, {backbone}", commands, rounds=7, unit="photo")

    def runtimes(self) -> None:
        backbones = "hf://timm/resnet18.a1_in1k", "hf://facebook/dinov2-small"
        subprocess.run([sys.executable, HERE / "runtimes.py", *backbones], check=True)

    def commands(self) -> None:
        kcl = self._as_installed("-m", "kcl")
        model = f"--model={self._folder / 'learner'}"
        photos = self._photos(40)
        subprocess.run([*kcl, "update", model, "--new", f"--data={photos}"], check=True)
        runs: dict[str, list[Finished]] = {}
        for turn in range(5):
            commands = {
                "import keras": self._as_installed("-c", "import keras"),
                "kcl info": [*kcl, "info", model],
                "kcl update --rename": [*kcl, "update", model, "--rename=0", f"--to=c{turn}"],
                "kcl update --roll_back": [*kcl, "update", model, "--roll_back"],
                "kcl predict": [*kcl, "predict", model, next(photos.glob("*/*"))],
            }
            for name, command in commands.items():
                runs.setdefault(name, []).append(run_whole(lambda _, command=command: command))
            runs.setdefault("kcl serve", []).append(run_server([*kcl, "serve", model], photos))
        show_runs("Commands on a DINOv2 learner", runs, "seconds", "megabytes")

    def winograd(self) -> None:
        for width, steps in ((20, 20), (64, 5)):
            flags = "--preset=splitcifar10_ccl", f"--width={width}"
            python, *script = kcl_steps(2, steps, *flags)
            without = [python, "-c", f"{_WITHOUT_WINOGRAD}; {_RUN_SCRIPT}", *script]
            commands = {"kcl": [python, *script], "without Winograd": without}
            time_steps(f"Split CIFAR-10, ccl_fp_plus, width {width}", commands, rounds=5)

    def flat_step(self) -> None:
        flags = "--preset=permutedmnist_ccl", "--method=er", "--train_images_per_task=30000"
        commands = {
            "task 20, buffer of 200": kcl_steps(20, 3000, *flags),
            "task 1, buffer of 200": kcl_steps(1, 3000, *flags),
            "task 20, buffer of 20,000": kcl_steps(20, 3000, *flags, "--buffer_size=20000"),
        }
        time_steps("Permuted MNIST, er", commands, rounds=9)

    def growth(self) -> None:
        flags = "--preset=permutedmnist_ccl", "--method=er", "--test_images_per_task=500"
        runs: dict[str, list[Finished]] = {}
        for tasks, images in [(5, 5000), (5, 50000), (50, 5000)] * 2:
            command = kcl_train(*flags, f"--tasks={tasks}", f"--train_images_per_task={images}")
            runs.setdefault(f"{tasks} tasks of {images:,}", []).append(run_whole(command))
        show_runs("Permuted MNIST, er", runs, "train_seconds", "megabytes")

    def profiles(self) -> None:
        for work in (
            ["process", "--preset=splitmnist_er"],
            ["step", "--preset=splitcifar10_ccl", "--width=20"],
            ["step", "--preset=splitcifar10_ccl"],
            ["input", self._photos(2000)],
            ["learn", self._photos(2000)],
            ["predict", self._photos(40)],
        ):
            subprocess.run([sys.executable, HERE / "profiles.py", *work], check=True)

    def start_up(self) -> None:
        runs = {
            flag: [run_whole(kcl_train(flag), exit_code) for _ in range(7)]
            for flag, exit_code in (("--help", 0), ("--bufer_size=1", 2))
        }
        show_runs("kcl.train", runs, "seconds")


def main() -> None:
    names = [name for name in vars(Cases) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", help="the Python of an environment that has peers.txt")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(names)}; by default, all")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        cases = Cases(arguments.peers, Path(folder))
        for name in arguments.cases or names:
            getattr(cases, name)()


if __name__ == "__main__":
    main()
