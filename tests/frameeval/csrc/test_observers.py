"""Profilers and `sys.monitoring` tools see a compiled function, which stays compiled if it can."""

import contextlib
import cProfile
import json
import pstats
import sys

import numpy as np
import pytest

import framejit
from framejit.frameeval import _frames
from tests.support import hook_stays, opaquely

X = np.linspace(1.0, 2.0, 5000)


@pytest.fixture(autouse=True)
def exits():
    """Grows each time that a graph runs."""
    framejit.reset()
    exits = []
    _frames.set_exit_observer(lambda *details: exits.append(1))
    yield exits
    _frames.set_exit_observer(None)


def after():
    pass


def profiled(function, *args):
    """The number of calls and the callers of each function, over three calls of this one."""

    def caller():
        for _ in range(3):
            with contextlib.suppress(IndexError):
                function(*args)
            after()

    profile = cProfile.Profile()
    profile.runcall(caller)
    assert not hook_stays()
    # Ours come last, as another file may use the same name.
    rows = sorted(pstats.Stats(profile).stats.items(), key=lambda item: item[0][0] == __file__)
    return {key[2]: (row[1], {each[2] for each in row[4]}) for key, row in rows}


def half(x):
    return x / 2


def whole(x):
    return half(np.sqrt(x * x + 1)).sum()


def breaking(x):
    for _ in range(5):
        x = np.sqrt(x * x + 1) + json.loads("1")
    return x


def raising(x):
    return (x * 2)[int(x[0]) + 9000]


def closure(scale):
    def enclosed(x):
        return (lambda: x * scale)()

    return enclosed


@pytest.mark.parametrize("function", [whole, breaking, raising, closure(2.0)])
@pytest.mark.parametrize("is_warm", [False, True])
def test_cprofile_counts_each_call_once_and_the_code_stays_compiled(exits, function, is_warm):
    compiled = framejit.compile(function)
    if is_warm:
        profiled(compiled, X)
    exits.clear()
    rows = profiled(compiled, X)
    assert rows[function.__name__] == (3, {"caller"})
    assert rows["after"] == (3, {"caller"})
    assert len(exits) >= 3


@pytest.mark.usefixtures("must_compile")
def test_cprofile_sees_the_functions_that_are_called_at_breaks():
    compiled = framejit.compile(breaking)
    compiled(X)
    rows = profiled(compiled, X)
    assert rows["loads"] == (15, {"breaking"})
    assert rows["decode"] == (15, {"loads"})


def test_cprofile_sees_a_frame_that_the_hook_catches(exits):
    @framejit.compile
    def run(x):
        return opaquely(whole, x)

    run(X)
    exits.clear()
    rows = profiled(run, X)
    assert rows["run"] == (3, {"caller"})
    assert rows["whole"] == (3, {"run"})
    assert "half" not in rows and len(exits) > 3


def test_a_cache_hit_runs_no_python():
    compiled = framejit.compile(whole)
    compiled(X)
    _frames.set_exit_observer(None)
    rows = profiled(compiled, X)
    assert not [name for name, (_, callers) in rows.items() if "whole" in callers]


def test_a_gradient_needs_no_plain_function_under_a_profile_function():
    slope = framejit.grad(lambda x: (x * x).sum())
    sys.setprofile(lambda *details: None)
    try:
        result = slope(X)
    finally:
        sys.setprofile(None)
    np.testing.assert_array_equal(result, 2 * X)


if sys.version_info >= (3, 12):
    EVENTS = sys.monitoring.events

    @contextlib.contextmanager
    def monitored(tool, names, code=None):
        seen, monitoring = [], sys.monitoring
        ask = monitoring.set_events
        if code:
            ask = lambda tool, events: monitoring.set_local_events(tool, code, events)  # noqa: E731
        monitoring.use_tool_id(tool, "test")
        for name in names:

            def note(code, *details, name=name):
                if code in (whole.__code__, half.__code__, raising.__code__):
                    seen.append((code.co_name, name, details[0] if name == "LINE" else None))

            monitoring.register_callback(tool, getattr(EVENTS, name), note)
        ask(tool, sum(getattr(EVENTS, name) for name in names))
        try:
            yield seen
        finally:
            ask(tool, 0)
            for name in names:
                monitoring.register_callback(tool, getattr(EVENTS, name), None)
            monitoring.free_tool_id(tool)

    @pytest.mark.parametrize("tool", range(6))
    @pytest.mark.parametrize("code", [None, whole.__code__, half.__code__])
    def test_a_tool_with_any_id_sees_the_lines_that_it_asks_for(exits, tool, code):
        compiled = framejit.compile(whole)
        compiled(X)
        with monitored(tool, ["LINE", "PY_START"], code) as expected:
            whole(X)
        with monitored(tool, ["LINE", "PY_START"], code) as seen:
            compiled(X)
            np.testing.assert_array_equal(framejit.grad(lambda x: (x * x).sum())(X), 2 * X)
        assert seen == expected != []
        exits.clear()
        compiled(X)
        assert exits

    def test_a_tool_that_watches_other_code_leaves_the_function_compiled(exits):
        with monitored(3, ["LINE"], raising.__code__):
            framejit.compile(whole)(X)
        assert exits

    def test_a_profiler_hears_of_the_start_and_of_either_end(exits):
        with monitored(sys.monitoring.PROFILER_ID, ["PY_START", "PY_RETURN", "PY_UNWIND"]) as seen:
            framejit.compile(whole)(X)
            with pytest.raises(IndexError):
                framejit.compile(raising)(X)
        assert [each[1] for each in seen] == ["PY_START", "PY_RETURN", "PY_START", "PY_UNWIND"]
        assert len(exits) == 2
