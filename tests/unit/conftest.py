"""These tests download nothing, and take seconds."""

import pytest


@pytest.fixture(autouse=True)
def _empty_cache(own_cache):
    pass
