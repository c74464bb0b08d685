"""Comparing with NumPy, while making sure that the device has done the work."""

import pytest

import framejit
from framejit import logs
from tests.support import assert_matches_numpy


def assert_on_device(device, function, *args, **options):
    with logs.recording("device") as messages:
        result = assert_matches_numpy(function, *args, device=device.kind, **options)
    assert not [text for _, text in messages if "runs on the CPU" in text]
    assert not framejit.stats().side_exits or isinstance(result, Exception)
    return result


def copies_made(device, function, *args):
    """The result of one call, and its uploads and downloads."""
    before = device.launcher.counters()
    result = function(*args)
    after = device.launcher.counters()
    return result, *(after[name] - before[name] for name in ("uploads", "downloads"))


def only_with_a_gpu(*case):
    """A case that takes the emulator long, and has little that the others lack."""
    return pytest.param(*case, marks=pytest.mark.gpu)
