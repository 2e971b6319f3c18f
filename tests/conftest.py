"""Settings and fixtures shared by all tests."""

import pytest
from hypothesis import settings

from proxymix._evaluation.budget import fitter_context

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture
def in_fitter_context():
    """Run a stage of the fitter under the floating-point settings that the driver gives it."""
    with fitter_context():
        yield
