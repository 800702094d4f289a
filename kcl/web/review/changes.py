"""What unsaved decisions mean to the newest version, which may have come after them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kcl.errors import InputError
from kcl.learner.catalogue.classes import Classes
from kcl.learner.learner import Learner, decide, trial_copy
from kcl.pipelines.images.known_files import file_digest
from kcl.store.unsaved import Decision
from kcl.web.review.cards import Card


@dataclass(frozen=True)
class Change:
    card: Card
    label: str | None  # None removes an example, and skips a new photo
    is_new_class: bool = False
    former_name: str | None = None  # under which the class was chosen
    problem: str | None = None  # why it cannot be made

    @classmethod
    def of(cls, key: str, decision: Decision, card: Card | None, classes: Classes) -> "Change":
        """`card` is the photo as the learner or the new photos have it now."""
        label = decision.label and classes.name_since(decision.label, decision.renames)
        is_new_class = label is not None and label not in classes.ids
        problem = None
        if card is None and not decision.is_new:
            problem = "This version no longer has the photo."
        elif is_new_class and decision.had_class:
            problem = f"The class {label} has gone since. Type it again to bring it back."
        return cls(
            card=card or Card(key, decision.path, decision.file, is_new=decision.is_new),
            label=label,
            is_new_class=is_new_class,
            former_name=decision.label if label != decision.label else None,
            problem=problem,
        )

    @property
    def is_skip(self) -> bool:
        """It only keeps a new photo off the page, so there is nothing to save."""
        return self.card.is_new and self.label is None

    @property
    def text(self) -> str:
        if self.problem:
            return f"This cannot be saved. {self.problem}"
        if self.label is None:
            return "Skipped" if self.is_skip else "To be removed"
        renamed = f", as {self.former_name} is now called" if self.former_name else ""
        return f"To be {self.label}{renamed}{' (a new class)' if self.is_new_class else ''}"

    @property
    def kind(self) -> str:
        if self.problem:
            return "problem"
        if self.label is None:
            return "skipped" if self.is_skip else "removed"
        return "new-class" if self.is_new_class else "labelled"

    def checked(self) -> "Change":
        """Makes sure that a new photo's file still holds it."""
        card = self.card
        if self.problem or self.is_skip or not card.is_new:
            return self
        with contextlib.suppress(OSError):
            if file_digest(str(card.path)) == card.file:
                return self
        return replace(self, problem=f"Its file {card.path} has gone or has changed.")


def made(learner: Learner, changes: Sequence[Change]) -> Learner:
    """Returns a copy of a learner with these changes."""
    trial = trial_copy(learner)
    taught = [change for change in changes if change.card.is_new]
    if taught:
        trial.learn(([each.card.path for each in taught], [each.label for each in taught]))
    decided = {int(each.card.key, 16): each.label for each in changes if not each.card.is_new}
    if decided:
        decide(trial, decided)
    return trial


def made_where_possible(learner: Learner, changes: list[Change]) -> tuple[Learner, list[Change]]:
    """Also returns the changes, of which those that could not be made now say why."""
    try:
        return made(learner, changes), changes
    except InputError as error:
        if len(changes) == 1:
            return learner, [replace(changes[0], problem=str(error))]
    middle = len(changes) // 2
    learner, first = made_where_possible(learner, changes[:middle])
    learner, second = made_where_possible(learner, changes[middle:])
    return learner, first + second
