import numpy as np
import pytest

import framejit
from framejit import nn
from tests.support import assert_matches_numpy


def test_hardshrinks_threshold_is_a_run_time_scalar():
    framejit.reset()
    x = np.array([-2, -1, -0.25, 0, 0.5, 1, np.nan], np.float32)
    shrink = framejit.compile(nn.hardshrink, fullgraph=True)
    np.testing.assert_array_equal(shrink(x, 0.25), [-2, -1, 0, 0, 0.5, 1, np.nan])
    np.testing.assert_array_equal(shrink(x, 0.5), [-2, -1, 0, 0, 0, 1, np.nan])
    np.testing.assert_array_equal(shrink(x, 1.0), [-2, 0, 0, 0, 0, 0, np.nan])
    assert framejit.stats().graphs == 1


def test_nearest_upsampling_takes_any_dtype():
    labels = np.arange(6, dtype=np.uint8).reshape(1, 1, 2, 3)
    out = assert_matches_numpy(lambda x: nn.upsample(x, scale_factor=2), labels)
    np.testing.assert_array_equal(out, labels.repeat(2, 2).repeat(2, 3), strict=True)


def test_upsampling_any_size_takes_one_graph():
    def doubled(x):
        return nn.upsample(x, scale_factor=2, mode="linear")

    framejit.reset()
    compiled = framejit.compile(doubled, fullgraph=True, dynamic=True)
    for shape in (2, 3, 20, 31), (3, 2, 25, 17), (2, 2, 40, 41):
        x = np.random.default_rng(0).standard_normal(shape)
        np.testing.assert_array_equal(compiled(x), doubled(x))
    assert framejit.stats().graphs == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either size or scale_factor"),
        ({"size": 4, "scale_factor": 2}, "either size or scale_factor"),
        ({"size": 4, "mode": "cubic"}, "'nearest' or 'linear'"),
        ({"size": 4, "align_corners": True}, "only for the linear modes"),
        ({"scale_factor": 0.1}, "must be at least 1"),
    ],
)
def test_bad_arguments_of_upsample(options, message):
    with pytest.raises(ValueError, match=message):
        framejit.compile(lambda x: nn.upsample(x, **options))(np.ones((1, 1, 3)))
