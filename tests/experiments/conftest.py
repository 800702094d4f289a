import pytest


@pytest.fixture
def small(tiny):
    """Keywords for four small tasks, each with a short last batch."""
    network = {"backbone": "mlp", "width": 16, "augmentation": "none", "xla": False}
    return {"dataset": tiny, "tasks": 4, "protocol": "online"} | network
