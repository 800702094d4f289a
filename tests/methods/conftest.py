import pytest

from tests.helpers import build_run, teach, tiny_flags


@pytest.fixture
def after_tasks(tiny, tmp_path):
    """Makes a tiny run that has learned so many tasks, and the stream of the next one."""

    def make(method, tasks, *flags):
        run = build_run(tiny_flags(tiny, tmp_path, method, *flags))
        if run.method.options.loss_classes == "all":
            run.method.declare(range(run.method.capacity))
        for stage in run.stages[:tasks]:
            teach(run.runner, run.stream(stage))
        return run, run.stream(run.stages[tasks])

    return make
