"""Ways in which work on good input can end early. Bad input raises `kcl.InputError`."""

import signal


class Failure(RuntimeError):
    heading = "error"
    exit_code = 1


class Diverged(Failure):
    """A loss is no longer finite."""


class Stopped(Failure):
    """A signal ended the run."""

    heading = "stopped"

    def __init__(self, number: int) -> None:
        super().__init__(f"{signal.Signals(number).name}. Run the same command to continue.")
        self.exit_code = 128 + number
