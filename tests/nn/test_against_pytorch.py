import numpy as np
import pytest

import framejit
from tests.nn.conftest import REAL_GPU

pytest.importorskip("torch", reason="PyTorch is the reference")

from tests.nn.cases import CASES, assert_close


@pytest.mark.parametrize("name", CASES)
def test_undecorated(name):
    case = CASES[name]
    inputs = case.inputs(np.float64)
    assert_close(case.ours(*inputs), case.expected(inputs)[0], 1e-12)


@pytest.mark.parametrize("device", ["cpu", REAL_GPU], indirect=True)
@pytest.mark.parametrize("name", CASES)
def test_forward(name, device):
    case = CASES[name]
    inputs = case.inputs()
    out = framejit.compile(case.ours, fullgraph=True, device=device)(*inputs)
    assert out.dtype == np.float32
    assert_close(out, case.expected(inputs)[0])
    assert (framejit.stats().graphs, framejit.stats().side_exits) == (1, 0)


@pytest.mark.parametrize("name", CASES)
def test_forward_and_backward(name, device):
    case = CASES[name]
    inputs = case.inputs()
    expected_out, weights, expected = case.expected(inputs)

    def loss(inputs, weights):
        out = case.ours(*inputs)
        return (out * weights).sum(), out

    gradients, out = framejit.grad(loss, has_aux=True, device=device)(inputs, weights)
    for actual, wanted in zip([out, *gradients], [expected_out, *expected], strict=True):
        assert_close(actual, wanted)
