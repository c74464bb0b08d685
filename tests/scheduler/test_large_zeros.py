import numpy as np

import framejit


def test_a_large_array_of_zeros_is_not_filled_and_is_zero_when_recycled():
    def sparse(n):
        z = np.zeros(n)
        z[5] += 1
        return z

    size = 9_000_001
    assert "forall" not in str(framejit.capture(sparse, size).lowered())
    compiled = framejit.compile(sparse)
    for n in (size, size, 100):
        result = compiled(n)
        assert np.flatnonzero(result).tolist() == [5] and result[5] == 1
        result[:] = 7
        del result
