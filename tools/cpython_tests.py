"""Run CPython's own tests of containers, classes and recursion, with every test compiled.

    python tools/cpython_tests.py [MODULE_OR_TEST ...]

It needs an interpreter that has its `test` package. A test that fails is run again plainly, and is
reported only if it then passes. Those in `INSPECTING` are not run.
"""

import faulthandler
import gc
import sys
import unittest
import warnings
from collections.abc import Iterator

import framejit

MODULES = ["list", "dict", "set", "heapq", "deque", "class", "descr", "weakref"]
MODULES += ["defaultdict", "bisect"]
WITH_RECURSION = ["exceptions", "sys", "call", "richcmp", "isinstance"]
# The tests that inspect the interpreter itself, each with what it sees of the compiler.
INSPECTING = {
    "test_descr.ClassPropertiesAndMethods.test_slots": "it counts all that the collector tracks",
}


def flattened(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for each in suite:
        yield from flattened(each) if isinstance(each, unittest.TestSuite) else [each]


def tests_in(name: str) -> list[unittest.TestCase]:
    found = flattened(unittest.defaultTestLoader.loadTestsFromName(f"test.{name}"))
    return [each for each in found if type(each).__module__ != "doctest"]


def chosen(names: list[str]) -> list[unittest.TestCase]:
    if names:
        return [test for name in names for test in tests_in(name)]
    others = (test for name in WITH_RECURSION for test in tests_in(f"test_{name}"))
    about_recursion = [test for test in others if "recurs" in test.id().lower()]
    return chosen([f"test_{name}" for name in MODULES]) + about_recursion


def run(test: unittest.TestCase, compiles: bool) -> unittest.TestResult:
    name = test._testMethodName
    fresh = type(test)(name)
    gc.freeze()  # Many tests collect often, and would search all that the compiler has made.
    if compiles:
        setattr(fresh, name, framejit.compile(getattr(fresh, name)))
    return unittest.TestSuite([fresh]).run(unittest.TestResult())


def main() -> int:
    faulthandler.enable()
    warnings.simplefilter("ignore", framejit.CompileWarning)  # The tests loop over many classes.
    passed = failed = left_out = 0
    with framejit.config.patch(strict=True, warmup=False, cache=False):
        for test in chosen(sys.argv[1:]):
            name = test.id().removeprefix("test.")
            if name in INSPECTING:
                print(f"{name} is left out: {INSPECTING[name]}", flush=True)
                continue
            result = run(test, compiles=True)
            if result.wasSuccessful():
                passed += not result.skipped
                left_out += bool(result.skipped)
            elif run(test, compiles=False).wasSuccessful():
                failed += 1
                _, report = [*result.errors, *result.failures, (test, "It passes")][0]
                print(f"--- {name}\n{report}", flush=True)
            else:
                left_out += 1
    print(f"{passed} pass, {failed} fail, and {left_out} skip or also fail plainly")
    print(framejit.stats())
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
