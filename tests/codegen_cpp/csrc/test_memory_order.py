"""The pool orders its threads' work by C's rules, and not only by what x86 happens to give.

An emulator of Arm on x86 has its host's stronger order. ThreadSanitizer goes by the rules.
"""

import subprocess
import sys
from pathlib import Path

import pytest

from framejit import codegen_cpp
from framejit.system import building

PROGRAM = """
#include "runtime.h"

enum { COUNT = 4096, ROUNDS = 300 };

/* Each element comes from the far end, which another thread wrote in the last round. */
static void step(Context *context, void *data, int64_t begin, int64_t end, void *partial) {
    int64_t **arrays = data, total = 0;
    for (int64_t k = begin; k < end; k++) total += arrays[1][k] = arrays[0][COUNT - 1 - k] + 1;
    *(int64_t *)partial = total;
}

static void *call(void *failures) {
    int64_t a[COUNT] = {0}, b[COUNT], partials[FJ_PARTIALS_BYTES / 8];
    Context context = {.threads = 4, .fuel = FJ_FUEL};
    for (int round = 1; round <= ROUNDS; round++) {
        int64_t *arrays[] = {round % 2 ? a : b, round % 2 ? b : a}, total = 0;
        int64_t flags = round % 3 ? 0 : FJ_IS_IRREGULAR; /* which picks one of the two launchers */
        int64_t chunks = fj_launch_in_order(&context, step, arrays, COUNT, 16000, 1, 1,
                                            (char *)partials, 8, 2 * (round % 4 < 2), flags);
        while (chunks) total += partials[--chunks];
        *(int *)failures += total != round * COUNT;
        if (round % 50 == 0) fj_sleep(5000000); /* so that the workers park */
    }
    return NULL;
}

int main(void) {
    int failures[2] = {0};
    Thread other;
    fj_start_thread(&other, call, &failures[0], 1 << 22);
    call(&failures[1]);
    fj_join_thread(other);
    return failures[0] + failures[1] != 0;
}
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs GCC's ThreadSanitizer")
def test_the_pool_has_no_data_race(tmp_path):
    runtime = Path(codegen_cpp.__file__).with_name("csrc")
    (main := tmp_path / "main.c").write_text(PROGRAM)
    sources = [
        runtime / "os" / f"{name}.c" for name in ("pool", "launches", "ordered", "thread_tuner")
    ]
    options = "-fsanitize=thread", "-O1", "-g", "-pthread", f"-I{runtime}", f"-I{building.SOURCES}"
    command = ["gcc", *options, main, *sources, building.layer_source(), "-o", tmp_path / "main"]
    subprocess.run(command, check=True)
    # GCC's sanitizer does not know the wider randomisation of addresses in newer kernels.
    done = subprocess.run(["setarch", "-R", tmp_path / "main"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
