"""Settings for the tests and the doctests."""

import pytest

# What needs a heavy extra is collected only when it is named on the command line.
collect_ignore = [
    "docs/export.md",
    "docs/images",
    "docs/models.md",
    "docs/plots.md",
    "src/proxymix/bilby.py",
    "src/proxymix/cobaya.py",
    "tests/extras",
]


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    """Keep the recovery files of failing fits out of the user's own state directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
