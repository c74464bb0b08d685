"""Functions that are compiled once and called, and the ways out of them at any depth."""

import gc
import itertools
import math
import os
import subprocess
import sys
import threading
import traceback
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest

import framejit
from tests.alarms import alarm
from tests.interruption.harness import by_handler, compiled, meanwhile
from tests.support import ANY, assert_matches_numpy

BACKENDS = pytest.mark.parametrize("backend", ["native", "eager"])
DATA = np.random.default_rng(0).random(200)


def functions_of(function, *args):
    return [each.name for each in framejit.capture(function, *args).graph.functions]


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def ackermann(m, n):
    if m == 0:
        return n + 1
    return ackermann(m - 1, ackermann(m, n - 1) if n else 1)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def quicksort(a):
    if len(a) > 1:
        i = 0
        for j in range(len(a)):
            if a[j] <= a[-1]:
                a[i], a[j] = a[j], a[i]
                i += 1
        quicksort(a[: i - 1])
        quicksort(a[i:])


def merge_sort(a):
    if len(a) <= 1:
        return a
    x, y = merge_sort(a[: len(a) // 2]), merge_sort(a[len(a) // 2 :])
    out, i, j = np.empty(len(a)), 0, 0
    for k in range(len(a)):
        if j == len(y) or (i < len(x) and x[i] <= y[j]):
            out[k], i = x[i], i + 1
        else:
            out[k], j = y[j], j + 1
    return out


def flood(grid, r, c):
    if not (0 <= r < grid.shape[0] and 0 <= c < grid.shape[1]) or grid[r, c] != 1:
        return 0
    grid[r, c], count = 2, 1
    for down, across in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        count += flood(grid, r + down, c + across)
    return count


def queens(n):
    columns, rising, falling = [False] * n, np.zeros(2 * n, bool), np.zeros(2 * n, bool)
    count = 0

    def place(row):
        nonlocal count
        count += row == n
        for c in range(n if row < n else 0):
            if not (columns[c] or rising[row + c] or falling[row - c]):
                columns[c] = rising[row + c] = falling[row - c] = True
                place(row + 1)
                columns[c] = rising[row + c] = falling[row - c] = False

    place(0)
    return count


def integrate(f, a, b, tolerance=1e-4):
    middle = (a + b) / 2
    rough, better = (f(a) + f(b)) * (b - a) / 2, f(middle) * (b - a)
    if abs(rough - better) < tolerance:
        return better, 1
    left, right = integrate(f, a, middle, tolerance / 2), integrate(f, middle, b, tolerance / 2)
    return left[0] + right[0], left[1] + right[1]


class Heap:
    def __init__(self):
        self.values, self.visits = DATA.copy(), 0

    def find(self, wanted, i=0):
        self.visits += 1
        if i >= len(self.values):
            return None
        if self.values[i] > wanted:
            return i
        found = self.find(wanted, 2 * i + 1)
        return self.find(wanted, 2 * i + 2) if found is None else found


class Node:
    def __init__(self, value, left=None, right=None):
        self.value, self.left, self.right = value, left, right

    def total(self):
        below = 0.0 if self.left is None else self.left.total()
        return self.value + below + (0.0 if self.right is None else self.right.total())


def grow(depth, value=1.0):
    if depth == 0:
        return None
    return Node(value, grow(depth - 1, value * 2), grow(depth - 1, value * 2 + 1))


def insert(node, value):
    if node is None:
        return Node(value)
    if value < node.value:
        node.left = insert(node.left, value)
    else:
        node.right = insert(node.right, value)
    return node


def search_tree(values):
    root = None
    for value in values:
        root = insert(root, value)
    return root


def paths(m, n, memo):
    if m == 0 or n == 0:
        return 1
    if (m, n) not in memo:
        memo[m, n] = paths(m - 1, n, memo) + paths(m, n - 1, memo)
    return memo[m, n]


def reach(graph, at, seen):
    seen.add(at)
    for other in graph[at]:
        if other not in seen:
            reach(graph, other, seen)


def permutations(rest, chosen, found):
    if not rest:
        found.append(chosen)
    for k in range(len(rest)):
        permutations(rest[:k] + rest[k + 1 :], [*chosen, rest[k]], found)


PROGRAMS = {
    "tree of instances": (Node.total, grow(8)),
    "new instances": (grow, 6),
    "search tree": (search_tree, DATA[:40]),
    "memo": (paths, 9, 9, {(1, 1): 2}),
    "graph": (reach, [[(k * 7 + 1) % 90, (k * k) % 90] for k in range(90)], 0, {90}),
    "new lists": (permutations, [1, 2, 3, 4, 5], [], []),
    "fib": (fib, 15),
    "ackermann": (ackermann, 2, 3),
    "mutual": (is_even, 31),
    "quicksort": (quicksort, DATA),
    "merge sort": (merge_sort, DATA),
    "flood": (flood, (DATA > 0.2).reshape(10, 20).astype(int), 0, 0),
    "queens": (queens, 6),
    "quadrature": (lambda a, b: integrate(math.sqrt, a, b), 0.0, 2.0),
    "method": (lambda heap: (heap.find(0.99), heap.find(2.0)), Heap()),
}


@BACKENDS
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_recursion_is_one_graph(name, backend):
    assert_matches_numpy(*PROGRAMS[name], backend=backend)
    assert framejit.stats().side_exits == 0
    assert functions_of(*PROGRAMS[name])


def test_one_graph_serves_every_argument():
    function = compiled(fib, 9)
    assert [function(n) for n in range(12)] == list(map(fib, range(12)))
    assert framejit.stats().graphs == 1


def test_the_decorator_may_be_on_the_recursive_function():
    @framejit.compile
    def paths(m, n):
        return 1 if m == 0 or n == 0 else paths(m - 1, n) + paths(m, n - 1)

    framejit.reset()
    assert paths(9, 9) == math.comb(18, 9)
    assert (framejit.stats().graphs, framejit.stats().graph_breaks) == (1, 0)


def test_callers_share_a_function():
    assert functions_of(lambda n: fib(n) + fib(n + 1) + fib(7), 10) == ["fib"]


def test_recursion_that_constants_end_is_inlined():
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    assert functions_of(lambda x: power(x, 5), DATA) == []


def test_layers_that_share_a_method_are_inlined():
    class Layer:
        def __init__(self, *parts):
            self.parts = parts

        def __call__(self, x):
            for _ in range(30 if self.parts else 0):
                for part in self.parts:
                    x = part(x)
            return x * 0.5

    assert (
        functions_of(lambda net, x: net(x), Layer(Layer(), Layer(), Layer(), Layer()), DATA) == []
    )


def test_what_cannot_be_called_is_left_to_cpython():
    def count(n):
        return 1 + sum(count(k) for k in range(n))

    assert_matches_numpy(count, 8, graphs=ANY, breaks=ANY, plain_because="`sum` makes the calls")


def test_a_gradient_inlines_the_recursion():
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    gradient = framejit.grad(power)
    assert gradient(2.0, 4) == framejit.compile(lambda x, n: gradient(x, n))(2.0, 4) == 32


def test_only_a_cpu_calls():
    with pytest.raises(framejit.ir.Unsupported, match="`fib`"):
        framejit.capture(fib, 9).lowered("gpu")


def test_a_large_function_is_shared_by_its_later_callers():
    body = "".join(f"    x = x * 0.{k + 1} + a[{k}] / y\n    a[{k}] = x\n" for k in range(60))
    calls = "".join(f"    x = step(a, x, y + {k})\n" for k in range(40))
    namespace = {}
    exec(
        f"def step(a, x, y):\n{body}    return x\ndef run(a, x, y):\n{calls}    return x", namespace
    )
    arguments = namespace["run"], DATA, np.float64(1), 1.0
    assert_matches_numpy(*arguments)
    assert functions_of(*arguments) == ["step"]


def test_a_large_function_that_cannot_be_called_stays_inlined():
    body = "".join(f"    x = x * 0.{k + 1} + a[{k}] / y\n" for k in range(60))
    calls = "".join(f"    [x] = step(a, x, y + {k})\n" for k in range(9))
    namespace = {}
    exec(
        f"def step(a, x, y):\n{body}    return [x]\ndef run(a, x, y):\n{calls}    return x",
        namespace,
    )
    arguments = namespace["run"], DATA, np.float64(1), 1.0
    assert_matches_numpy(*arguments, backend="eager")
    assert functions_of(*arguments) == []


def test_a_hot_recursion_is_compiled_before_its_first_call_ends():
    def main():
        os.getcwd()
        return fib(26)

    framejit.reset()
    with framejit.config.patch(warmup=True):
        assert framejit.compile(main)() == 121393
    assert framejit.stats().graphs == 1


def test_a_recursion_on_the_best_split_so_far():
    def split(points):
        best, halves = 0.0, None
        for cut in points:
            low = points[points < cut]
            if len(low) and (gain := len(low) * (cut - low.mean())) > best:
                best, halves = gain, {"low": low}
        return 0 if halves is None else 1 + split(halves["low"])

    assert_matches_numpy(split, DATA[:20], graphs=ANY, breaks=ANY, backend="eager")


# Leaving


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


@BACKENDS
def test_an_int_may_outgrow_64_bits_on_the_way_back(backend):
    assert_matches_numpy(factorial, 40, graphs=ANY, breaks=ANY, backend=backend)


def descend(a, n):
    mine = a * n
    a[n % 3] += 1
    below = descend(mine[::-1], n - 1) if mine.any() else a[int(a.sum()) // 2]
    return below + mine[0]


@BACKENDS
def test_frames_at_every_depth_are_real(backend):
    def frames(function):
        with pytest.raises(IndexError) as caught:
            function(np.arange(3.0), 6)
        found = [frame for frame, _ in traceback.walk_tb(caught.tb)][1:]
        assert all(inner.f_back is outer for outer, inner in itertools.pairwise(found))
        return [(x.f_lineno, x.f_locals["mine"].tolist()) for x in found[:-1]]

    assert frames(framejit.compile(descend, backend=backend)) == frames(descend)
    assert functions_of(descend, np.arange(3.0), 6)


def dive(reached, n):
    reached[0] += 1
    return 0 if n == 0 else 1 + dive(reached, n - 1)


def deepest(function):
    reached = np.zeros(1)
    with pytest.raises(RecursionError) as caught:
        function(reached, 10**6)
    return reached[0], len(traceback.extract_tb(caught.tb))


@BACKENDS
def test_recursion_error_comes_at_pythons_own_depth(backend):
    function = framejit.compile(dive, backend=backend)
    assert function(np.zeros(1), 50) == 50
    assert deepest(function) == deepest(function) == deepest(dive)


@pytest.mark.parametrize("stack", [200 << 10, 1 << 20, 8 << 20])
def test_the_c_stack_does_not_overflow(stack):
    function, results = compiled(dive, np.zeros(1), 5), []
    limit, usual = sys.getrecursionlimit(), threading.stack_size(stack)
    sys.setrecursionlimit(10**6)
    try:
        thread = threading.Thread(target=lambda: results.append(function(np.zeros(1), 300_000)))
        thread.start()
        thread.join()
    finally:
        sys.setrecursionlimit(limit)
        threading.stack_size(usual)
    assert results == [300_000]


def test_tracing_keeps_no_argument_alive():
    heap = Heap()
    reference = weakref.ref(heap)
    gc.disable()
    try:
        compiled(Heap.find, heap, 2.0)
        del heap
        assert reference() is None
    finally:
        gc.enable()


def test_nothing_leaks():
    function, a = framejit.compile(descend), np.arange(3.0)

    def run():
        for _ in range(200):
            function(a * 0, 1)
            with pytest.raises(IndexError):
                function(a.copy(), 6)
        gc.collect()
        getattr(sys, "_clear_internal_caches", gc.collect)()
        gc.collect()  # With no GIL, some blocks are freed only at the next collection.
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        _, before, after = run(), run(), run()
    finally:
        tracemalloc.stop()
    assert after - before < 5000


def test_a_warning_names_the_line_in_the_function():
    def total(a, i, rng, drawn):
        if i == len(a) or a[i] < 0:
            return np.float64(0)
        drawn.append(rng.random())
        return 1 / a[i] + total(a, i + 1, rng, drawn)

    def warned(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rng, drawn = np.random.default_rng(0), []
            function(np.array([3.0, 2.0, 1.0, 0.0, 1.0]), 0, rng, drawn)
        assert caught
        return [(str(each.message), each.lineno) for each in caught], drawn, rng.random()

    assert warned(framejit.compile(total, fullgraph=True)) == warned(total)


@pytest.mark.parametrize("mode", ["ignore", "raise"])
def test_a_function_heeds_its_callers_errstate(mode):
    def total(a, i):
        return 0.0 if i == len(a) or a[i] < 0 else 1 / a[i] + total(a, i + 1)

    def run(a):
        with np.errstate(divide=mode):
            return total(a, 0)

    a, before = np.array([3.0, 2.0, 1.0, 0.0, 1.0]), np.geterr()
    assert_matches_numpy(run, a, graphs=ANY)
    assert functions_of(run, a) and np.geterr() == before


def test_explain_and_compare_follow_calls():
    assert "quicksort" in str(framejit.explain(quicksort)(DATA.copy()))
    assert str(framejit.explain(descend_or_not)(np.arange(3.0)))
    with framejit.config.patch(compare=True):
        assert framejit.compile(queens)(6) == 4


def descend_or_not(a):
    try:
        return descend(a, 6)
    except IndexError:
        return None


# Polls


class Search:
    def __init__(self):
        self.entered = self.left = 0
        self.stop = False

    def visit(self, n):
        self.entered += 1
        if n > 0 and not self.stop:
            self.visit(n - 1)
            self.visit(n - 1)
        self.left += 1


def test_ctrl_c_finds_a_frame_for_each_call():
    function, search = compiled(Search.visit, Search(), 5), Search()
    with alarm(), pytest.raises(KeyboardInterrupt) as caught:
        function(search, 60)
    names = [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert search.left > 1000
    assert names.count("visit") - (search.entered - search.left) in (0, 1)


@pytest.mark.parametrize("interruption", [by_handler, meanwhile])
def test_others_see_the_state_and_may_change_it(interruption):
    function, search, seen = compiled(Search.visit, Search(), 5), Search(), []

    def stop():
        seen.append(search.left)
        search.stop = True

    with interruption(stop):
        function(search, 60)
    assert 1000 < seen[0] < search.left == search.entered


def test_a_later_process_finds_it_stored(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, framejit\n"
        "def product(n):\n    return 1 if n < 2 else n * product(n - 1)\n"
        "def run(n):\n    return product(n) + 1\n"
        "assert [framejit.compile(run)(n) for n in (9, 30)] == [run(9), run(30)]\n"
        "print('framejit.frameeval.tracer' in sys.modules)\n"
    )
    environment = os.environ | {"FRAMEJIT_CACHE_DIR": str(tmp_path / "cache")}
    printed = [subprocess.check_output([sys.executable, script], env=environment) for _ in "12"]
    assert [each.strip() for each in printed] == [b"True", b"False"]


def breaking_tree(x, depth):
    if depth == 0:
        return x[0]
    x = x + 1
    framejit.graph_break()
    return breaking_tree(x, depth - 1) + breaking_tree(x * 2, depth - 1)


def breaking_chain(x, depth):
    framejit.graph_break()
    return breaking_chain(x + 1, depth - 1) * 1.5 if depth else x[0]


@pytest.mark.parametrize(("function", "depth"), [(breaking_tree, 7), (breaking_chain, 60)])
def test_a_break_in_a_recursion_is_not_compiled_for_each_chain_of_calls(function, depth):
    expected = function(DATA, depth)
    assert framejit.compile(function)(DATA, depth) == expected
    assert 0 < framejit.stats().graph_breaks < 40


def test_a_break_on_the_way_out_is_not_compiled_for_each_level():
    def unwinding(x, depth):
        if depth:
            x = unwinding(x + 1, depth - 1)
            framejit.graph_break()
        return x * 1.5

    np.testing.assert_array_equal(framejit.compile(unwinding)(DATA, 20), unwinding(DATA, 20))
    assert 0 < framejit.stats().graphs < 12
