import pytest

import framejit


@pytest.fixture
def device():
    framejit.reset()
    return "cpu"
