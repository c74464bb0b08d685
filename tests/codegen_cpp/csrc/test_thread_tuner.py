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
    library.fj_tuner_note_wait.argtypes = pointer, integer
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
        library.fj_tuner_note_wait(tuner, stall)
        library.fj_tuner_note(tuner, 1, 1e4, 1000 * SCALES[threads] + stall, THREADS)
        taken += 1000 * SCALES[threads] + stall
    assert taken < 1.25 * LAUNCHES * 1000 * SCALES[8]
