"""Opening a saved learner to predict, without its Keras backbone or its catalogue.

Those take most of the time that loading needs, and a compiled backbone makes both unnecessary.
"""

from kcl.encoders.encoder import Encoder
from kcl.encoders.frozen_pass import FrozenPass
from kcl.learner.learner_state import LearnerState
from kcl.learner.stored_form import read_format, state_around
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.options.registry import METHODS, find_method
from kcl.store.versions import BACKBONE, FORMAT_VERSION, Version


def state_for_prediction(version: Version) -> LearnerState | None:
    """None if the learner must be loaded in full. This state must not be changed or saved."""
    stored = version.description()
    if stored["format_version"] < FORMAT_VERSION or stored["method"] not in METHODS:
        return None
    entry = find_method(stored["method"])
    needs_the_layers = stored["options"].get("adapter_rank") or not stored["frozen_backbone"]
    if needs_the_layers or not issubclass(entry.method_class(), ClosedForm):
        return None
    format = read_format(version)
    found = FrozenPass.of_file(version.digest_of(BACKBONE), format)
    if found is None:
        return None
    version.checked(BACKBONE)
    stand_in, frozen_pass = found
    arrays = version.arrays()
    arrays = {name: array for name, array in arrays.items() if not name.startswith("backbone/")}
    return state_around(Encoder(stand_in, format, frozen_pass), version, entry, arrays)
