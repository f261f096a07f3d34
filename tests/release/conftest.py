from pathlib import Path

import pytest
from lab import lab_fixture  # noqa: F401

pytest.register_assert_rewrite("job", "cluster", "exchange", "mesh", "stored")

RELEASES = sorted(Path(__file__).parent.glob("*.*.*/"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of one release's fixtures."""
    return request.param
