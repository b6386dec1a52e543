import pytest

from tests.controller.rig import Rig


@pytest.fixture
def rig(tmp_path):
    """Makes rigs, and closes them after the test."""
    made = []

    def make(fabric="paper", **settings):
        made.append(Rig(tmp_path, fabric, **settings))
        return made[-1]

    yield make
    for each in made:
        each.close()
