import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path):
    def run(*arguments, **variables):
        environment = os.environ | {"FRAMEJIT_CACHE_DIR": str(tmp_path / "cache")} | variables
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


def write(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(source))


SOLVER = """
    import time
    import numpy as np

    def sweep(a):
        for i in range(1, len(a)):
            a[i] += 0.5 * a[i - 1]

    def slow(x):
        time.sleep(0.015)
        return x * 2 + 1

    def cold(x):
        return x + 1
"""
SCRIPT = """
    "The script's own docstring."
    import functools, sys
    import numpy as np
    import solver

    class Model:
        def __init__(self):
            self.a = np.ones(1000)

        @staticmethod
        def total(a):
            s = 0.0
            for value in a:
                s += value
            return s

        @property
        def size(self):
            return len(self.a)

    @functools.cache
    def cached(n):
        return n

    def depth(n):
        return n and 1 + depth(n - 1)

    if __name__ == "__main__":
        model = Model()
        solver.sweep(model.a)
        for _ in range(4):
            model.a = solver.slow(model.a)
        print(model.total(solver.cold(model.a)), model.size, cached(3), depth(900))
        print(__doc__, __file__, sys.argv, sys.path[0], solver.sweep.__name__)
        sys.exit(7)
"""


def test_run_compiles_only_the_hot_functions_and_changes_nothing_else(python, tmp_path):
    write(tmp_path / "project" / "solver.py", SOLVER)
    write(tmp_path / "project" / "main.py", SCRIPT)
    arguments = "project/main.py", "-v", "--", "--help"
    compiled = python("-m", "framejit", "run", "-v", *arguments)
    assert not (tmp_path / "project" / "__pycache__").exists()
    plain = python(*arguments)
    assert (compiled.stdout, compiled.returncode) == (plain.stdout, 7), compiled.stderr
    assert "hot functions: solver.sweep, solver.slow, __main__.Model.total\n" in compiled.stderr
    assert "graphs: 3," in compiled.stderr


@pytest.mark.parametrize(
    "source",
    [
        "import numpy as np\ndef pick(x):\n    return x[5]\npick(np.ones(2))\n",
        "import numpy\ndef broken(:\n",
    ],
)
def test_run_reports_an_error_as_python_does(python, tmp_path, source):
    write(tmp_path / "faulty.py", source)
    compiled, plain = python("-m", "framejit", "run", "faulty.py"), python("faulty.py")
    assert (compiled.stderr, compiled.returncode) == (plain.stderr, 1)


def test_run_lets_a_script_send_its_functions_to_other_processes(python, tmp_path):
    source = """
        import multiprocessing
        import numpy as np

        def total(n):
            s = 0.0
            for value in np.arange(n):
                s += value
            return int(s)

        if __name__ == "__main__":
            for method in ("spawn", "fork"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(total, [100]), total(10))
    """
    write(tmp_path / "pools.py", source)
    done = python("-m", "framejit", "run", "pools.py")
    assert done.stdout == "[4950] 45\n" * 2, done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["run"], "name a script"), (["run", "absent.py"], "cannot open absent.py"), ([], "usage")],
)
def test_misuse_gets_a_message(python, arguments, message):
    done = python("-m", "framejit", *arguments)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr


def test_doctor_compiles_a_trial(python):
    done = python("-m", "framejit", "doctor")
    assert done.returncode == 0 and "agrees with NumPy" in done.stdout, done.stdout


def test_doctor_names_a_problem_and_goes_on(python, tmp_path):
    (tmp_path / "cache").touch()
    done = python("-m", "framejit", "doctor")
    assert done.returncode == 1
    assert "PROBLEM: cannot write to" in done.stdout and "agrees with NumPy" in done.stdout


def test_cache_shows_and_clears_only_its_own_entries(python, tmp_path):
    assert "0 entries" in python("-m", "framejit", "cache").stdout
    python("-c", "import framejit, numpy; framejit.compile(lambda x: x * x)(numpy.ones(99))")
    (tmp_path / "cache" / "notes.txt").touch()
    assert "3 entries" in python("-m", "framejit", "cache").stdout
    assert "0 entries" in python("-m", "framejit", "cache", "clear").stdout
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["notes.txt"]
