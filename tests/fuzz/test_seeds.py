"""The targets stay in working order between runs of `make fuzz`. This needs no atheris."""

import pytest

from tests.fuzz import TARGETS, load


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_passes_on_its_seeds(name):
    target = load(name)
    assert target.SEEDS
    for seed in target.SEEDS:
        target.read(seed)
        target.round_trip(seed)
