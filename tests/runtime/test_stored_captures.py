"""A stored capture spares the tracer, and is never used for a program that has changed."""

import itertools
import json
import marshal
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import framejit
from framejit import logs
from framejit.cache.graph_keys import GraphKey
from framejit.frameeval import tracer
from framejit.frameeval.state import Abandoned, Capture, ResumePoint, TraceOptions
from framejit.guards.conditions import Equals
from framejit.guards.sources import Slot
from framejit.ir import verify
from framejit.ir.serialiser import ExactReader, ExactWriter
from framejit.runtime import backends, stored_captures
from tests.exporting.models import assorted, assorted_arguments
from tests.support import ANY, assert_matches_numpy

X = np.linspace(1, 2, 300)
ROOT = Path(__file__).parents[2]
OPTIONS = TraceOptions()


@pytest.fixture(autouse=True)
def traces(tmp_path, monkeypatch):
    calls, trace = [], tracer.compile_frame
    monkeypatch.setattr(tracer, "compile_frame", lambda *args: calls.append(1) or trace(*args))
    with framejit.config.patch(cache_dir=tmp_path / "cache"):
        yield calls


def test_a_capture_is_not_taken_for_a_list_of_other_classes():
    def total(items):
        found = 0
        for item in items:
            found += 1 if item is None else item[0]
        return found

    pairs = [(k, k) for k in range(99)]
    for items in (pairs, [*pairs, None, *pairs]):
        assert_matches_numpy(total, items)
        assert framejit.stats().side_exits == 0


class Link:
    def __init__(self, value, rest):
        self.value, self.rest = value, rest


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: Link(x, None)], ids=["field", "deeper"])
def test_a_capture_is_taken_only_for_fields_of_the_same_classes(wrap, traces):
    def total(links):
        found = 0.0
        for link in links:
            found += link.value.value if type(link.value) is Link else link.value
        return found

    for kind, count, is_traced in [(float, 99, 1), (float, 98, 0), (int, 99, 1), (int, 99, 0)]:
        framejit.reset()
        traces.clear()
        links = [Link(wrap(kind(k)), None) for k in range(count)]
        assert framejit.compile(total)(links) == total(links)
        assert (len(traces), framejit.stats().side_exits) == (is_traced, 0)


def check(source, breaks=0):
    """Each run of the source makes new functions and classes, as a new process would."""
    names = {"np": np, "framejit": framejit, "X": X, "__name__": "program"}
    exec(textwrap.dedent(source), names)
    assert_matches_numpy(names["run"], *names.get("ARGS", [X]), graphs=ANY, breaks=breaks)
    assert not framejit.stats().recompiles


CLASSES = """
    import collections
    Pair = collections.namedtuple("Pair", "gain shift")
    class Base:
        def scaled(self, x): return x * self.pair.gain
    class Other: pass
    class Model(Base):
        __slots__ = ("pair",)
        def __init__(self): self.pair = Pair(2.0, 3.0)
    def run(x, model):
        return model.scaled(x) + model.pair.shift + isinstance(model, Other), Model()
    ARGS = X, Model()
"""
CALLEE = """
    SCALE = 2.0
    def helper(x, power=2): return x ** power + 0.0
    def run(x): return np.sqrt(helper(x)) * SCALE
"""
SIZES = """
    class Settings: steps, rate = 3, 0.5
    def run(x):
        return np.zeros(Settings.steps) + (x[0] if Settings.rate > 0 else x[1])
"""
ENUMS = """
    import enum
    class Kind(enum.Enum): A, B = 1, 2
    class Level(enum.IntEnum): LOW, HIGH = 3, 4
    def run(x): return [x * kind.value for kind in Kind], x * int(Level.HIGH), Kind(2).name
"""
ABSTRACT = """
    import abc, numbers
    class Shape(abc.ABC): pass
    class Disc: pass
    DISC = Disc()
    def run(x): return x * isinstance(DISC, Shape) + isinstance(x[0], numbers.Real)
"""
PROGRAMS = {
    "callee": CALLEE,
    "classes": CLASSES,
    "closure": "def run(x): return [(lambda v: v * k)(x) for k in (1, 2)]",
    "dynamic sizes": "def run(x): return x[x > 1.5].sum() * 0 + np.sort(x[::-1])",
    "lists": """
        def run(x):
            rows = []
            for v in x: rows.append({"text": f"{v:.1f}", "pair": (v, 1)})
            return rows
    """,
    "gradient": "slope = framejit.grad(lambda y: (y * y).sum())\ndef run(x): return slope(x)",
    "random": "def run(rng): return rng.random(50) * 2\nARGS = [np.random.default_rng(1)]",
    "exception": "def run(x):\n for i in range(400): x[i] += 1",
}


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_the_same_program_is_not_traced_again(source, traces, monkeypatch):
    check(source)
    traces.clear()
    monkeypatch.setattr(backends, "lower", None)  # The graph has the key that it had when traced.
    check(source)
    assert not traces and framejit.stats().disk_hits


def test_what_follows_a_break_is_stored_too(traces):
    source = """
        def inner(x):
            framejit.graph_break()
            return x * 3
        def run(x): return inner(x + 1) - 2
    """
    for _ in range(2):
        check(source, breaks=1)
    assert len(traces) == 2


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (CALLEE, "+ 0.0", "+ 1.0"),
        (CALLEE, "power=2", "power=1"),
        (CALLEE, "SCALE = 2.0", "SCALE = 2"),
        (CALLEE, "    SCALE", "    class np: sqrt = np.square\n    SCALE"),
        (CLASSES, "class Model(Base)", "class Model(Base, Other)"),
        (CLASSES, "gain shift", "shift gain"),
        (CLASSES, "x * self", "x / self"),
        (ENUMS, "1, 2", "2, 1"),
        (ENUMS, "A, B = 1, 2", "B, A = 2, 1"),
        (ENUMS, "A, B = 1, 2", "A, B, C = 1, 2, 3"),
        (ENUMS, "3, 4", "3, 5"),
        (ABSTRACT, "    DISC =", "    Shape.register(Disc)\n    DISC ="),
        (SIZES, "3, 0.5", "1, 0.5"),
        (SIZES, "3, 0.5", "3, -0.5"),
    ],
)
def test_a_change_is_noticed(source, old, new):
    check(source)
    check(source.replace(old, new))


def test_other_data_reuses_the_capture(traces):
    for scale in ("2.0", "3.5"):
        check(CALLEE.replace("2.0", scale))
    assert len(traces) == 1


def test_a_library_function_that_was_replaced_is_noticed(monkeypatch):
    check(CALLEE)
    monkeypatch.setattr(np, "sqrt", np.square)
    check(CALLEE)


def test_a_custom_op_is_traced_each_time(traces):
    """Its shape rule is the user's code, which runs while tracing and may read anything."""
    source = """
        double = framejit.custom_op(lambda x: x * 2, name="stored.double", shape=lambda x: x)
        def run(x): return double(x) + 1
    """
    for _ in range(2):
        check(source)
    assert len(traces) == 2


def test_a_recompile_is_stored_too(traces):
    for expected in (2, 0):
        traces.clear()
        names = {}
        exec("def run(x): return x * 2 + 1", names)
        run = framejit.compile(names["run"])
        for length in (100, 200, 300):
            np.testing.assert_array_equal(run(X[:length]), X[:length] * 2 + 1)
        assert len(traces) == expected
    assert framejit.stats().graphs


def test_an_abandoned_attempt_is_stored_under_its_guards():
    def entry(argument):
        return stored_captures.stored_capture(
            [ResumePoint(check.__code__, 0)], (argument,), OPTIONS
        )

    entry("a").save(Abandoned([Equals(Slot(0, "name"), "a")], 17))
    assert entry("a").load(Abandoned).effort == 17
    assert entry("b").load(Abandoned) is None and entry("a").load(Capture) is None


def test_a_stored_graph_is_the_graph_that_was_written():
    graph = framejit.capture(assorted, *assorted_arguments()).graph
    writer = ExactWriter([graph])
    writer.write_rows()
    reader = ExactReader(*marshal.loads(marshal.dumps(writer.document())))
    reader.read_rows(writer.objects)
    copy = reader.records[0]
    verify(copy)
    assert str(copy) == str(graph) and GraphKey(copy).text == GraphKey(graph).text


# Each is `run(x)`, after the imports of `IN_EACH_PROCESS`.
REFERENCES = {
    "enum": ENUMS,
    "enum keys": """
        Kind = enum.Enum("Kind", "A B")
        RATES = {Kind.A: 2.0, Kind.B: 3.0, int: 4.0}
        def run(x): return [x * rate for kind, rate in RATES.items() if kind is not Kind.A], Kind(2)
    """,
    "flag": """
        Mode = enum.Flag("Mode", "READ WRITE")
        BOTH = Mode.READ | Mode.WRITE
        def run(x): return x * BOTH.value, BOTH
    """,
    "clock": """
        def run(x):
            start = time.perf_counter()
            return x * 2, time.perf_counter() >= start
    """,
    "method descriptor": """
        FIND, PACK = re.Pattern.findall, struct.Struct.pack
        def run(x): return x * 2, FIND(re.compile("a"), "aa"), PACK, dict.fromkeys, np.add.reduce
    """,
    "code": """
        def run(x):
            return [x * k for k in sorted(map(abs, (-2, 1)), key=lambda k: -k)], max(
                (print(end="") or v for v in x[:3]), key=lambda v: print(end="") or v
            )
    """,
    "sets": """
        NAMES = frozenset({"a", "b"})
        def run(x): return [x * v for v in {0.5, 2.0, 3}], "a" in NAMES, 2 in {1, 2.5}, NAMES
    """,
    "search of a set": """
        def run(x): return x * ((int(x[0]), 2) in set([(1, 2), (3, 4)])) + (x[0] in {1, "a", "b"})
    """,
    "object ops": """
        import decimal, fractions, itertools
        WORD = re.compile("a+")
        def run(x):
            big, exact, total = 1, fractions.Fraction(0), decimal.Decimal(0)
            for k, found in enumerate(WORD.finditer("a aa " * 40)):
                big, total = big * 1009 + found.end(), total + decimal.Decimal(k) / 7
            for a, b in itertools.permutations(range(1, 9), 2):
                exact += fractions.Fraction(a, b)
            return x * 2, big, str(total), str(exact)
    """,
    "abstract class": ABSTRACT,
    "metaclass": """
        class Meta(type): pass
        class Model(metaclass=Meta): gain = 2.0
        MODEL = Model()
        def run(x): return x * MODEL.gain, isinstance(MODEL, Model)
    """,
    "dataclass": """
        @dataclasses.dataclass
        class Settings:
            gain: float = 2.0
        SETTINGS = Settings()
        def run(x): return x * dataclasses.replace(SETTINGS, gain=3.0).gain
    """,
    "NumPy's singletons": """
        LIMITS, PAIR = np.finfo(float), np.dtype([("a", "f8")])
        def run(x): return np.r_[x, 1.0] + LIMITS.eps + np.finfo("f4").eps, PAIR, np.iinfo("i1").max
    """,
}
IN_EACH_PROCESS = """
import abc, dataclasses, enum, json, numbers, re, struct, sys, textwrap, time
import numpy as np
import framejit
from framejit.frameeval import tracer
from tests.comparison import assert_same

traced, trace = [], tracer.compile_frame
tracer.compile_frame = lambda *args: traced.append(name) or trace(*args)
for name, source in json.loads(sys.argv[1]).items():
    exec(textwrap.dedent(source), names := dict(globals()))
    x, before = np.linspace(1, 2, 300), framejit.stats().graphs
    assert_same(names["run"](x), framejit.compile(names["run"])(x))
    assert framejit.stats().graphs > before, name
print(json.dumps(sorted(set(traced))))
"""


def traced_in_a_process(programs, cache, hash_seed):
    environment = os.environ | {"FRAMEJIT_CACHE_DIR": str(cache), "PYTHONHASHSEED": str(hash_seed)}
    command = [sys.executable, "-c", IN_EACH_PROCESS, json.dumps(programs)]
    return json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))


def test_all_that_a_capture_refers_to_is_found_in_the_next_process(tmp_path):
    assert traced_in_a_process(REFERENCES, tmp_path / "shared", 1) == sorted(REFERENCES)
    assert traced_in_a_process(REFERENCES, tmp_path / "shared", 2) == []


def test_the_order_of_a_set_of_strings_is_checked_again(tmp_path):
    programs = {
        "constant": "def run(x): return [x * len(s) for s in {'a', 'bb', 'ccc', 'dddd', 'eeeee'}]",
        "local": "def run(x): return [x * len(s) for s in set(['a', 'bb', 'ccc', 'dddd'])]",
    }
    traced = [traced_in_a_process(programs, tmp_path / "shared", seed) for seed in (1, 1, 2)]
    assert traced == [["constant", "local"], [], ["constant", "local"]]


NEED_NO_TRACER = {
    "lazy attributes": """
        def run(x):
            x = np.cumsum(x)
            framejit.graph_break()
            return np.fft.rfft(x).real.sum() * np.random.default_rng(1).random()
    """,
    "SciPy's lazy attributes": """
        import scipy
        def run(x): return scipy.special.erf(x).sum()
    """,
    "guards that are Python functions": """
        import logging
        LOG, NAMES = logging.getLogger("program"), np.array(["a", "b"])
        def run(x):
            LOG.debug("dropped")
            x = np.cumsum(x) * 2
            return x.sum() * len(NAMES)
    """,
    "generators": """
        def scales():
            yield 0.5
            framejit.graph_break()
            yield 2.0
        def run(x):
            for k, scale in enumerate(scales()):
                x = np.cumsum(x) * scale + k
                framejit.graph_break()
            return x.sum() * next(scales())
    """,
}


@pytest.mark.parametrize("source", NEED_NO_TRACER.values(), ids=NEED_NO_TRACER)
def test_a_new_process_imports_neither_the_tracer_nor_the_decoder(source, tmp_path):
    if "scipy" in source:
        pytest.importorskip("scipy")
    (tmp_path / "program.py").write_text(
        f"import sys, numpy as np, framejit\n{textwrap.dedent(source)}\n"
        "assert np.isclose(framejit.compile(run)(np.ones(64)), run(np.ones(64)))\n"
        "assert framejit.stats().graphs\n"
        "print('framejit.frameeval.tracer' in sys.modules, 'bytecode' in sys.modules)\n"
    )
    environment = os.environ | {"FRAMEJIT_CACHE_DIR": str(tmp_path / "shared")}
    command = [sys.executable, tmp_path / "program.py"]
    outputs = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
    assert outputs == ["True True\n", "False False\n"]


RULES = """
    class Cell:
        def __init__(self, rule): self.rule = rule
    def double(x): return x * {}
    def halve(x): return x / 2
    CELLS = [Cell(double if i % 3 else halve) for i in range(200)]
    def run(x):
        total = 0.0
        for cell in CELLS:
            total += cell.rule(x[0])
        return total
"""


@pytest.mark.parametrize(("factor", "is_traced"), [(2, False), (3, True)])
def test_a_function_inside_a_real_object_is_found_again(traces, monkeypatch, factor, is_traced):
    for each in 2, factor:
        traces.clear()
        monkeypatch.setitem(sys.modules, "rules", module := type(sys)("rules"))
        exec(textwrap.dedent(RULES.format(each)), vars(module))
        assert_matches_numpy(module.run, X, graphs=ANY)
    assert bool(traces) == is_traced


UNSTORABLE = (
    """
    same = framejit.custom_op(lambda x: x * 1, name="stored.same", shape=lambda x: x)
    def run(x):
        y = same(x)
"""
    + "        y = np.cos(y) * 0.9 + x\n" * 120
    + "        return y"
)


def test_a_capture_that_cannot_be_stored_is_not_traced_only_to_be_declined_again(traces):
    verdicts = []
    for _ in range(2):
        framejit.reset()
        exec(textwrap.dedent(UNSTORABLE), names := {"np": np, "framejit": framejit})
        with framejit.config.patch(warmup=True), logs.recording("warmup", "cache") as messages:
            np.testing.assert_array_equal(framejit.compile(names["run"])(X), names["run"](X))
        verdicts += [text for _, text in messages if "stays in CPython" in text]
        assert any("in each process" in text for _, text in messages) == (len(verdicts) == 1)
    assert len(traces) == 1 and verdicts == [verdicts[0]] * 2


def test_a_capture_with_a_paused_built_in_is_stored(traces):
    def tagged(items):
        tags, found = itertools.count(), {}
        for item in items:
            found[next(tags)] = max(x * 2 for x in item)
        return found

    items = [[k, 1, -k] for k in range(99)]
    for is_traced in 1, 0:
        framejit.reset()
        traces.clear()
        assert framejit.compile(tagged)(items) == tagged(items)
        assert (len(traces), framejit.stats().graphs) == (is_traced, 1)
