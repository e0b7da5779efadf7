import os
from pathlib import Path

import pytest


@pytest.fixture
def public_sets():
    if "FLAWLINE_DATA" not in os.environ:
        pytest.skip("FLAWLINE_DATA does not name the folder of public data sets")
    return Path(os.environ["FLAWLINE_DATA"])
