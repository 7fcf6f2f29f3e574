"""These tests download nothing, and need no compiler."""

import pytest


@pytest.fixture(autouse=True)
def _empty_cache(own_cache):
    pass
