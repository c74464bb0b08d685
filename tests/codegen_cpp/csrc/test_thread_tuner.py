"""The search for a thread limit, on made-up machines whose times are known."""

import ctypes
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from framejit import codegen_cpp
from framejit.system import building

THREADS, LAUNCHES = 16, 200_000


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    source = Path(codegen_cpp.__file__).with_name("csrc") / "os" / "thread_tuner.c"
    built = tmp_path_factory.mktemp("tuner") / "tuner.so"
    subprocess.run(building.command([source], built, ["-fvisibility=default"]), check=True)
    library = ctypes.CDLL(str(built))
    pointer, integer = ctypes.c_void_p, ctypes.c_int64
    library.fj_tuner_note.argtypes = pointer, pointer, ctypes.c_double, integer, ctypes.c_int
    library.fj_tuner_note_delay.argtypes = pointer, integer, ctypes.c_bool
    library.fj_tuner_weigh.argtypes = pointer, ctypes.c_int, integer
    library.fj_tuner_is_heavy.restype = ctypes.c_bool
    return library


def loss(library, *phases):
    """How much longer a loop of three kernels takes than with the best limit in each phase."""
    tuner, noise = ctypes.create_string_buffer(256), random.Random(0)
    taken = least = 0
    for microseconds in phases:
        for launch in range(LAUNCHES):
            size = (1 + launch % 3) * noise.uniform(0.8, 1.2)
            threads = library.fj_tuner_limit(tuner, THREADS)
            duration = int(1000 * size * microseconds[threads])
            library.fj_tuner_note(tuner, 1 + launch % 3, 1e4 * (1 + launch % 3), duration, THREADS)
            taken, least = taken + duration, least + 1000 * size * min(microseconds.values())
    return taken / least - 1


SCALES = {16: 4, 8: 7, 4: 12, 2: 22, 1: 40}
MOVES_DATA = {16: 12, 8: 12, 4: 12, 2: 12, 1: 5}
BETWEEN = {16: 9, 8: 7.5, 4: 6, 2: 10, 1: 16}
SECOND_THREADS = {16: 9, 8: 6, 4: 10, 2: 18, 1: 33}  # of each core, which add nothing


@pytest.mark.parametrize("machine", [SCALES, MOVES_DATA, BETWEEN, SECOND_THREADS])
def test_the_best_limit_is_found_and_trials_cost_little(library, machine):
    assert loss(library, machine) < 0.03


def test_a_limit_is_lifted_once_it_stops_paying(library):
    assert loss(library, MOVES_DATA, SCALES) < 0.06


def test_threads_that_keep_losing_their_cores_are_given_up(library):
    """Half the cores are another process's, and no trial is long enough to see that."""
    tuner, noise = ctypes.create_string_buffer(256), random.Random(0)
    taken = 0
    for _ in range(LAUNCHES):
        threads = library.fj_tuner_limit(tuner, THREADS)
        stall = 3_000_000 * (threads > 8 and noise.random() < 0.003)
        library.fj_tuner_note_delay(tuner, stall, False)
        library.fj_tuner_note(tuner, 1, 1e4, 1000 * SCALES[threads] + stall, THREADS)
        taken += 1000 * SCALES[threads] + stall
    assert taken < 1.25 * LAUNCHES * 1000 * SCALES[8]


def test_two_processes_settle_on_cores_of_their_own(library):
    """While they want more than there are, workers stay away and each launch is slower."""
    tuners = [ctypes.create_string_buffer(256) for _ in range(2)]
    clocks, launches = [0, 0], [0, 0]
    while min(launches) < LAUNCHES:
        own = clocks.index(min(clocks))
        limits = [library.fj_tuner_limit(tuner, THREADS) for tuner in tuners]
        is_crowded = sum(limits) > THREADS
        # A thread that has just been woken gets a core, so a trial flatters.
        is_absent = is_crowded and clocks[own] // 3_000_000 % 2 == own
        duration = 1000 * (30 if is_absent else SCALES[limits[own]])
        library.fj_tuner_note_delay(tuners[own], 0, is_absent)
        library.fj_tuner_note(tuners[own], 1, 1e4, duration, THREADS)
        clocks[own] += duration
        launches[own] += 1
    assert max(clocks) < 2.05 * LAUNCHES * 1000 * SCALES[16]


def test_a_worker_that_is_late_now_and_then_changes_nothing(library):
    tuner, noise, threads = ctypes.create_string_buffer(256), random.Random(0), []
    for _ in range(LAUNCHES):
        threads.append(library.fj_tuner_limit(tuner, THREADS))
        library.fj_tuner_note_delay(tuner, 0, noise.random() < 0.1)
        library.fj_tuner_note(tuner, 1, 1e4, 1000 * SCALES[threads[-1]], THREADS)
    assert threads.count(THREADS) > 0.98 * LAUNCHES


def test_a_lone_loop_is_heavy_from_two_long_runs_until_a_short_one(library):
    tuner, verdicts = ctypes.create_string_buffer(256), []
    for microseconds in 400, 3, 400, 400, 20, 20, 3:
        library.fj_tuner_weigh(tuner, 5, 1000 * microseconds)
        verdicts.append(library.fj_tuner_is_heavy(tuner, 5))
        assert not library.fj_tuner_is_heavy(tuner, 4)
    assert verdicts == [False, False, False, True, True, True, False]
