"""Loops stay rolled, branches stay in the graph, and types are exactly CPython's."""

import collections
import dataclasses
import heapq
import itertools
import random
import types

import numpy as np
import pytest

import framejit
from tests.support import ANY, assert_matches_numpy

CASES = []
X = np.random.default_rng(0).uniform(-2, 3, 40)


def case(function):
    CASES.append(function)
    return function


def ops_of(function, *args):
    return [
        node.attrs.get("fn", node.op) for node in framejit.capture(function, *args).graph.walk()
    ]


def loops_in(function, *args):
    return sum(op in ("for", "loop") for op in ops_of(function, *args))


@dataclasses.dataclass
class Body:
    position: float
    speed: float

    def moved(self, force):
        return Body(self.position + self.speed, self.speed * 0.5 + force)


def pairs(n):
    for i in range(n):
        for j in range(i):
            yield i, j


@case
def accumulators_change_type(x, n):
    whole, real, narrow = 0, 0.0, 0.0
    for i in range(n):
        whole += x[i]
        real += i
        narrow += np.float32(x[i])
    return whole, real, narrow


@case
def best_so_far(x, n):
    best, where = None, -1
    for i in range(n):
        if best is None or x[i] > best:
            best, where = x[i], i
    return best, where


@case
def mixed_extremes(x, n):
    for i in range(n):
        x[i] = min(max(x[i], 0), 2.0) * (0 if i % 3 else x[i - 1])
    return x


@case
def search_through_calls(x, n):
    def find(limit):
        for i in range(n):
            for j in range(i):
                if x[i] + x[j] > limit:
                    return i, j
        return None

    return find(4.5), find(100.0)


@case
def while_with_else(x, n):
    i = steps = 0
    while i < n:
        i += 1
        if x[i] < 0:
            continue
        if x[i] > 2.9:
            break
        steps += 1
    else:
        steps = -steps
    return i, steps


@case
def collatz(x, n):
    longest = 0
    for start in range(1, n):
        length = 0
        while start != 1:
            start, length = start // 2 if start % 2 == 0 else 3 * start + 1, length + 1
        longest = max(longest, length)
    return longest


@case
def carried_objects(x, n):
    body, space, table = Body(0.0, 1.0), types.SimpleNamespace(hits=0), {"sum": 0, "last": None}
    calls = 0

    def note():
        nonlocal calls
        calls += 1

    for i in range(n):
        body = body.moved(x[i])
        if x[i] > 0:
            space.hits += 1
            note()
        table["sum"] += body.speed
        table["last"] = (i, x[i])
    return body, space, table, calls


@case
def growing_lists(x, n):
    values, rows, records = [0.0], [], []
    for i in range(n):
        values.append(values[-1] * 0.5 + x[i])
        if x[i] > 0:
            rows.append(x[i : i + 3] * 2)
            records.append({"step": i, "text": f"{x[i]:.2f}", "pair": (i, len(rows))})
    return np.array(values), rows, records, sum(values[-5:]), max(values)


@case
def list_as_a_stack(x, n):
    stack, total = [(0, n)], 0.0
    while stack:
        low, high = stack.pop()
        if high - low > 2:
            middle = (low + high) // 2
            stack.append((low, middle))
            stack.append((middle, high))
        else:
            total += x[low]
    return total


@case
def small_lists_indexed_by_data(x, n):
    counts, weights, names = [0, 0, 0], (0.5, 1.5, 2.5), {0: 1.0, 1: 4.0}
    total = 0.0
    for i in range(n):
        k = int(abs(x[i]))
        counts[k] += 1
        total += weights[k] + names.get(k, 9.0)
    return counts, total


@case
def buffers_chosen_by_parity(x, n):
    buffers = [x.copy(), np.zeros_like(x)]
    for step in range(n):
        buffers[1 - step % 2][1:] = buffers[step % 2][:-1] + 1
    return buffers


@case
def array_accumulator_starts_as_a_number(x, n):
    total = 0
    for i in range(n):
        total = total + x[i : i + 4]
    return total


@case
def array_changes_length(x, n):
    kept = x[:2]
    for i in range(n):
        kept = np.concatenate([kept[kept > 0], x[i : i + 2]])
    return kept


@case
def generator_drives_stores(x, n):
    out = np.zeros((40, 40))
    for i, j in pairs(n):
        out[i, j] = x[i] * x[(i * j) % 37]
    return out


@case
def library_iterators_drive_stores(x, n):
    out = np.zeros((n, 20))
    for i, j in itertools.product(range(n), range(20)):
        out[i, j] = x[i + j]
    for index in np.ndindex(out.shape):
        out[index] += index[0]
    for k, (a, b) in enumerate(itertools.pairwise(x[:n])):
        out[k, 0] = b - a
    return out


@case
def comprehensions(x, n):
    squares = [v * v for v in x[:n] if v > 0]
    grid = [[x[i] + j for j in range(2)] for i in range(n)]
    return squares, grid, sum(x[i] * i for i in range(n)), any(v > 2.9 for v in x[:n])


@case
def python_float_sum(x, n):
    return sum(float(x[i]) * 1e-3 for i in range(n))


@case
def zips(x, n):
    total = 0.0
    for k, (a, b) in enumerate(zip(x[:n], reversed(x), strict=False), start=3):
        total += k * a - b
    for i in reversed(range(1, n, 3)):
        total = total * 0.5 + i
    return total


@case
def exceptions_caught_in_the_loop(x, n):
    def root(v):
        if v < 0:
            raise ValueError(f"{v} is negative")
        return np.sqrt(v)

    failed = []
    for i in range(n):
        try:
            x[i] = root(x[i])
        except ValueError:
            failed.append(i)
        finally:
            x[-1] += 1
    return failed


STEP = np.vectorize(lambda v, k: v * k if v > 0 else 0, otypes=[float])


@case
def numpy_functions_that_call_back(x, n):
    table = np.ndarray((20, 3), dtype=x.dtype)
    table[:] = np.fromfunction(lambda i, j, k: i * k + j, (20, 3), k=n) * x[:3]
    return (
        np.fromiter((x[i] * 2 for i in range(20 + n)), np.float32),
        np.apply_along_axis(lambda line, k: line[:2] * k, 1, table, n),
        np.apply_along_axis(np.max, 0, table),
        np.vectorize(lambda v: max(v, 0.5))(table.T),
        STEP(x, n),
    )


@case
def string_grows(x, n):
    text, mode = "", "even"
    for i in range(n):
        text += "+" if x[i] > 0 else "-"
        mode = "odd" if mode == "even" else "even"
    return text, mode


@case
def basis_grows_and_is_read(x, n):
    basis = []
    for i in range(n):
        v = x * i
        for earlier in reversed(basis):
            v = v - earlier * 0.5
        basis.append(v)
        if len(basis) > 3:
            del basis[0]
    return basis, min(range(n + 20), key=lambda k: abs(x[k]))


@case
def pieces_of_any_length(x, n):
    pieces = [x[:1] * 2]
    for i in range(n):
        pieces.append(x[x > x[i]])
    return np.concatenate(pieces)


@case
def deques(x, n):
    window, queue, means = collections.deque(maxlen=4), collections.deque([(0, 0.0)]), []
    while queue:
        i, total = queue.popleft()
        window.append(x[i])
        means.append(sum(window) / len(window) + window[0] + total)
        if i < n:
            queue.append((i + 1, total + x[i]))
    return means, list(window), np.max(window)


@case
def heaps(x, n):
    heap, taken = [(0.0, -1)], []
    for i in range(n):
        heapq.heappush(heap, (x[i], i))
        if len(heap) > 5:
            value, position = heapq.heappop(heap)
            taken.append(value * position)
    return heap, taken


@case
def short_sorts(x, n):
    out = np.zeros(40)
    for i in range(n):
        window = [x[i + k] for k in range(5)]
        nearest = sorted(range(3), key=lambda k: abs(x[i + k]), reverse=True)[0]
        window.sort()
        out[i] = window[2] + nearest + sorted([x[i], 0, 1.5])[1]
    return out


@case
def default_dicts(x, n):
    history, counts = collections.defaultdict(list), collections.defaultdict(int)
    for i in range(n):
        history["value"].append(x[i] * 2)
        counts["steps"] += 1
    return history, counts, x * 2


@case
def generator_made_inside(x, n):
    state = np.random.default_rng(3)
    return [state.random() * x[i] for i in range(n)]


@pytest.mark.parametrize("n", [20, 0])
@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_is_one_graph(function, n):
    assert_matches_numpy(function, X, n, backend="eager", graphs=1 if n else ANY)
    assert not n or loops_in(function, X.copy(), n)


def test_a_float_accumulator_is_one_addition():
    def total(x, n):
        from_float, from_int = 0.0, 0
        for i in range(n):
            from_float += x[i]
            from_int += x[i]
        return from_float, from_int

    ops = ops_of(total, X, 30)
    assert (ops.count("for"), ops.count("add"), ops.count("if"), ops.count("where")) == (1, 2, 0, 0)


def test_only_short_and_cheap_loops_unroll():
    def nest(x, count):
        for i in range(count):
            x = x + i
        return x

    def fixed(x):
        for i, j in itertools.product(range(2), range(3)):
            x = x + i * j
        return x

    def deep(x):
        for i in range(12):
            for j in range(12):
                for k in range(12):
                    x[i] += x[j] * k

    assert loops_in(nest, X, 3) == 1
    assert loops_in(fixed, X) == 0
    assert len(ops_of(deep, X.copy())) < 400


def test_iterations_that_cannot_fuse_are_not_unrolled():
    def normalise(x, axis):
        for _ in range(16):
            x = np.sqrt(x * x + 1) * (x + 2) / (x + 3) - np.tanh(x)
            x = x / np.exp(x - 1).sum(axis=axis, keepdims=True) + np.cos(x) ** 2
        return x

    assert loops_in(normalise, np.ones((90, 3)), 0) == 1
    assert loops_in(normalise, np.ones((90, 3)), 1) == 0


def test_a_loop_unrolls_when_its_index_must_be_constant():
    def layers(x, table, count):
        for i in range(count):
            x = x * table[f"w{i}"]
        return x

    assert_matches_numpy(layers, X, {f"w{i}": X + i for i in range(3)}, 3, backend="eager")


def test_long_lists_from_outside_are_rolled():
    def spread(x, edges, weights, frames):
        for (i, j), weight in zip(edges, weights, strict=True):
            x[i] += x[j] * weight
        for frame in frames:
            x += frame
        return x

    edges = [(k % 40, k * 7 % 40) for k in range(200)]
    args = X, edges, [k * 0.001 for k in range(200)], [X * k for k in range(100)]
    assert_matches_numpy(spread, *args, backend="eager")
    assert loops_in(spread, X.copy(), *args[1:]) == 2


@pytest.mark.parametrize("number", [float, int, np.float32, lambda k: k if k % 3 else k / 2])
def test_long_tuples_from_outside_are_read_by_the_graph(number):
    def weigh(x, table):
        for i in range(len(x)):
            x[i] += table[int(x[i] * 100)] + table[7]
        return np.array(table) * 2 + sum(table), x[0] * np.ones(1) + table, max(table), [table]

    table = tuple(map(number, range(3000)))
    assert assert_matches_numpy(weigh, X, table)[-1][0] == table
    assert len(framejit.capture(weigh, X.copy(), table).graph.inputs) < 5


def test_a_long_tuple_stays_a_tuple():
    def add_at(x, index):
        np.add.at(x, index, 1.0)

    for function in (lambda x, i: x[i], lambda x, i: np.block(i), add_at):
        options = {"graphs": ANY, "breaks": ANY, "plain_because": "it raises"}
        assert isinstance(assert_matches_numpy(function, X, (0,) * 300, **options), Exception)
    compiled, table = framejit.compile(lambda table: sum(table)), (1.0,) * 100
    assert compiled(table) == 100 and compiled((*table[1:], 1j)) == 99 + 1j


def test_tracing_work_is_linear_in_depth(monkeypatch):
    from framejit.frameeval.tracer.control import stepping

    def steps_for(depth):
        lines = ["def nest(x, n):", " s0 = 0.0"]
        for level in range(1, depth + 1):
            lines += [" " * level + f"for i in range(n):", " " * level + f" s{level} = 0.0"]  # noqa: F541
        lines.append(" " * (depth + 1) + f"s{depth} += x[0]")
        lines += [" " * (level + 1) + f"s{level - 1} += s{level}" for level in range(depth, 0, -1)]
        namespace, counter, run = {}, itertools.count(), stepping._run_step
        exec("\n".join([*lines, " return s0"]), namespace)
        with monkeypatch.context() as patch:
            patch.setattr(stepping, "_run_step", lambda *args: (next(counter), run(*args))[1])
            assert loops_in(namespace["nest"], X, 2) == depth
        return next(counter)

    assert steps_for(10) < 6 * steps_for(5)


def test_dynamic_sizes_survive_a_discarded_pass():
    def run(m, v, n):
        rows, scale = [], 1
        for k in range(n):
            v = m[k] + v * scale
            scale = v[0]
            rows.append(v[::4].copy())
        return np.array(rows)

    args = X.reshape(4, 10), X[:10], 4
    assert_matches_numpy(run, *args, dynamic=True, backend="eager")
    graph = framejit.capture(framejit.compile(run, dynamic=True), *args).graph
    assert not [node for node in graph.walk() if node.op == "check"]


def test_prints_stay_in_the_loop(capsys):
    def chatty(x, n):
        for i in range(n):
            x[i] *= 2
            if i % 7 == 0:
                print(f"{i:3d}", x[i], x[:2], [i, "a"], sep=" | ")

    chatty(X.copy(), 30)
    expected = capsys.readouterr().out
    assert_matches_numpy(chatty, X, 30, backend="eager")
    assert capsys.readouterr().out == expected * 3


def test_standard_random_stays_in_the_loop():
    def walk(x, n):
        for i in range(n):
            x[i] += random.random() * random.gauss(0.0, 1.0)
        return x

    results = []
    for function in (walk, framejit.compile(walk, fullgraph=True, backend="eager")):
        random.seed(1)
        results.append((function(X.copy(), 30).tolist(), random.random()))
    assert results[0] == results[1]


@pytest.mark.parametrize("name", ["generator", "product", "closed"])
def test_cpython_takes_over_a_half_run_generator(name):
    def guarded(log, n):
        try:
            yield from pairs(n)
        finally:
            log.append("closed")

    def run(x, n, log):
        total = 1
        items = {"generator": pairs(n), "product": itertools.product(range(n), range(n))}
        for i, j in guarded(log, n) if name == "closed" else items[name]:
            x[j] += 1
            total *= i + 2  # outgrows 64 bits
            x[i * 5] += 1  # and then this raises
        return total

    assert_matches_numpy(run, X, 8, [], graphs=ANY, breaks=ANY, backend="eager")
    assert isinstance(assert_matches_numpy(run, X, 9, [], graphs=ANY, breaks=ANY), IndexError)


def test_cond_lifts_what_its_branches_close_over():
    def pick(x, index):
        row = x[index.item()]
        inner = lambda: framejit.cond(row[0] > 1, lambda: row * 2, lambda: row - 1)  # noqa: E731
        return framejit.cond(row.sum() > 0, inner, lambda: -row)

    framejit.reset()
    compiled, table = framejit.compile(pick, fullgraph=True), X.reshape(10, 4)
    for index in map(np.array, range(-10, 10)):
        np.testing.assert_array_equal(compiled(table, index), pick(table, index))
    with pytest.raises(IndexError):
        compiled(table, np.array(10))
    assert framejit.stats().graphs == 1


@pytest.mark.parametrize("first", [0.0, 0, np.float32(0)])
def test_a_heap_with_ties_and_mixed_types_has_heapqs_layout(first):
    def run(keys, first):
        heap, taken = [(first, 0)], []
        for i in range(len(keys)):
            heapq.heappush(heap, (keys[i], i % 3))
            if i % 3 == 2:
                taken.append(heapq.heappop(heap))
        return heap, taken

    assert_matches_numpy(run, np.random.default_rng(0).integers(-4, 4, 300) * 0.5, first)


def test_a_dict_that_gains_keys_in_a_loop_stops_recompiling():
    def count(items):
        counts = {}
        for item in items:
            counts[int(item)] = counts.get(int(item), 0) + 1
        return counts

    assert_matches_numpy(count, np.arange(400) % 50, graphs=ANY, breaks=ANY)
    assert framejit.stats().recompiles < 4


SENTENCES = [["a" * k, "b"] for k in range(6)]


def test_an_iterator_over_one_of_more_lists_than_there_are_paths():
    def run(x):
        total = 0
        for k, word in enumerate(SENTENCES[x.argmax()]):
            total += len(word) + k
        return total

    assert_matches_numpy(run, np.arange(6.0), graphs=ANY, breaks=ANY)


@pytest.mark.parametrize("rows", [2, -1])
def test_ndindex_objects_to_a_negative_size_at_once(rows):
    def run(x, rows):
        try:
            indices = np.ndindex((rows, 3))
        except ValueError:
            return -x
        return x + sum(i * j for i, j in indices)

    assert_matches_numpy(run, np.ones(3), rows, graphs=ANY, breaks=ANY)


def test_a_huge_tuple_is_not_taken_apart():
    long = (1,) * 10**6
    assert_matches_numpy(lambda x: x * len(long), np.ones(3), breaks=1)
