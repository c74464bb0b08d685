"""Attention as one routine: its capture, its kernels, and what falls back on tiles."""

import contextlib
import dataclasses
import json
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import framejit
from framejit import ir, logs, nn
from framejit.compiler import pipeline
from framejit.compiler.expansion.offers import settle_offers
from framejit.errors import ExportError, LoadError
from framejit.exporting.writing import saving
from framejit.nn.tiling import rolled

BFLOAT16 = ml_dtypes.bfloat16
SLOPES = np.float32([0.1, 0.02, 0.3])
DOCUMENT = np.searchsorted([140, 150, 420], np.arange(2000), "right")
RELATIVE = np.sin(np.arange(3 * 17, dtype=np.float32)).reshape(3, 17)


def normal(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def operands(queries, keys, features, values=None, leading=(3,), dtype=np.float16):
    shapes = (queries, features), (keys, features), (keys, values or features)
    return [normal(*leading, *shape, dtype=dtype, seed=n) for n, shape in enumerate(shapes)]


def assert_close(got, want, dtype=np.float16):
    """The weights and the result are each rounded once. No row may be far out."""
    assert (got.dtype, got.shape) == (dtype, want.shape)
    error, eps = got.astype(float) - want, float(ml_dtypes.finfo(dtype).eps)
    assert np.linalg.norm(error) <= eps * np.linalg.norm(want) + 1e-5
    assert np.abs(error).max() <= 4 * eps * np.abs(want).max() + 1e-5


@contextlib.contextmanager
def using_kernels(count):
    with logs.recording("fusion") as messages, logs.recording("device") as on_host:
        yield
    assert sum("attention" in text and "tensor cores" in text for _, text in messages) == count
    assert not [text for _, text in on_host if "on the CPU" in text and count]
    assert framejit.stats().side_exits == 0


def widened(arrays):
    return [x.astype(float) if x.dtype.itemsize == 2 else x for x in arrays]


def check(attend, *arrays, kernels=1):
    compiled = framejit.compile(attend, device="cuda", fullgraph=True)
    with using_kernels(kernels):
        got = compiled(*arrays)
    assert_close(got, attend(*widened(arrays)), arrays[0].dtype)
    return got


def loss_of(attend):
    return lambda weights, *arrays: (attend(*arrays) * weights).sum(dtype=weights.dtype)


def check_gradients(attend, *arrays, kernels=2, device="cuda"):
    """Against the tiled code's, in float64."""
    weights = normal(*attend(*arrays).shape, dtype=arrays[0].dtype).astype(np.float32)
    by = tuple(range(1, 1 + len(arrays)))
    gradient = framejit.grad(loss_of(attend), by, device=device)
    with using_kernels(kernels):
        got = gradient(weights, *arrays)
    wanted = framejit.grad(loss_of(attend), by, backend="eager")(weights, *widened(arrays))
    for array, found, want in zip(arrays, got, wanted, strict=True):
        assert_close(found.astype(arrays[0].dtype), want, arrays[0].dtype)
        assert found.dtype == array.dtype
    return got, lambda: gradient(weights, *arrays)


def attending(**options):
    return lambda q, k, v: nn.attention(q, k, v, **options)


def capped_alibi(score, head, query, key):
    return 5 * np.tanh(score / 5) - SLOPES[head] * (query - key).astype(np.float32)


def same_document(head, query, key):
    return DOCUMENT[query] == DOCUMENT[key]


def in_place(score, head, query, key):
    score *= 2
    score += RELATIVE[head, np.clip(key - query, -8, 8) + 8]
    score[np.broadcast_to(key % 7 == 3, score.shape)] = -1e9
    return score


CAUSAL = attending(causal=True)
MODIFIED = attending(window=(200, 3), score_mod=capped_alibi, mask_mod=same_document)
FUNCTIONS = {
    "in place": {"score_mod": in_place},
    "power": {
        "score_mod": lambda s, *_: (
            np.maximum(s, 0.1) ** SLOPES[2] + s * np.full_like(s, SLOPES[0]) ** 2
        )
    },
    "wrapping index": {"score_mod": lambda s, h, i, j: s * DOCUMENT[i - j] + np.zeros_like(s)},
    "no score": {"score_mod": lambda s, h, i, j: np.cos(i * j + h), "causal": True},
    "undefined where hidden": {
        "score_mod": lambda s, h, i, j: s / np.sqrt(i - j + 1),
        "causal": True,
    },
    "by head": {"mask_mod": lambda h, i, j: (j // 16 + i // 64 + h) % 3 == 0},
    "nothing": {"mask_mod": lambda h, i, j: i < 0},
    "constants": {"mask_mod": lambda *_: True, "score_mod": lambda *_: 1.5},
    "negative scale": {"scale": -0.2, "window": (None, 5)},
}


# Capture. The routines run here by their definitions, on the CPU.


@pytest.fixture
def routines():
    """The names of those that the compiled graphs call."""
    names = []

    def take_all(graph, _):
        settle_offers(graph, lambda node: True)
        names.extend(x.routine.name for x in graph.walk() if isinstance(x, ir.Extern))

    framejit.reset()
    with mock.patch.object(pipeline, "settle_offers", take_all), np.errstate(all="ignore"):
        yield names


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_elementwise_function_and_its_derivative_become_a_formula(name, routines):
    check_gradients(attending(**FUNCTIONS[name]), *operands(30, 30, 5), kernels=0, device="cpu")
    assert routines == ["framejit.nn.attention", "framejit.nn.attention.backward"]


def calls_of(function, *arrays):
    graph = framejit.capture(function, *arrays).graph
    settle_offers(graph, lambda node: True)
    return [node.op for node in graph.walk() if isinstance(node, ir.Extern | ir.Check | ir.For)]


def test_indices_that_are_in_range_need_no_check():
    assert calls_of(MODIFIED, *operands(300, 300, 8)) == ["extern"]
    assert calls_of(attending(**FUNCTIONS["in place"]), *operands(300, 300, 8)) == ["extern"]


@pytest.mark.parametrize(
    "attend",
    [
        attending(score_mod=lambda s, *_: s - s.mean(-1, keepdims=True)),
        attending(score_mod=lambda s, *_: s + s.mT),
        attending(score_mod=lambda s, h, i, j: s + j[::-1]),
        attending(mask_mod=lambda h, i, j: np.cumsum(j) < 50 * i),
    ],
)
def test_a_function_that_is_not_elementwise_runs_in_tiles(attend):
    assert "extern" not in calls_of(attend, *operands(30, 30, 5))


def test_tiles_take_what_the_kernel_does_not(real):
    attend = attending(score_mod=lambda s, *_: s - s.mean(-1, keepdims=True))
    check(attend, *operands(30, 30, 5), kernels=0)
    check(CAUSAL, *operands(9, 9, 300, leading=()), kernels=0)


def test_a_learned_table_and_a_second_derivative_run_in_tiles(routines):
    def biased(q, k, v, table):
        return nn.attention(q, k, v, score_mod=lambda s, head, i, j: s + table[head, j])

    arrays = operands(9, 17, 4)
    check_gradients(biased, *arrays, RELATIVE, kernels=0, device="cpu")
    slope = framejit.grad(lambda q, k, v: (CAUSAL(q, k, v).astype(float) ** 2).sum())
    curvature = framejit.grad(lambda q, k, v: slope(q, k, v).sum(dtype=float))
    assert_close(curvature(*arrays), curvature(*widened(arrays)))
    assert routines == []


def test_a_function_that_breaks_the_graph_runs_in_tiles(routines):
    def changed(score, *_):
        framejit.graph_break()
        return 2 * score

    attend, arrays = attending(score_mod=changed), operands(30, 30, 5)
    assert_close(framejit.compile(attend)(*arrays), attend(*widened(arrays)))
    assert framejit.stats().graphs and "framejit.nn.attention" not in routines


def test_an_index_out_of_range_raises(routines):
    attend = attending(mask_mod=lambda head, i, j: SLOPES[DOCUMENT[j]] > 0)
    compiled = framejit.compile(attend)
    with pytest.raises(IndexError):
        compiled(*operands(4, 500, 4))
    assert routines[0] == "framejit.nn.attention"


# The kernels


def test_causal_blocks_that_are_ragged(tensor_cores):
    check(CAUSAL, *operands(350, 300, 32, leading=(2,)))


def test_few_groups_take_many_items(real_tensor_cores):
    """This is small enough for compute-sanitizer."""
    target = dataclasses.replace(real_tensor_cores.target, processors=2)
    with mock.patch.object(real_tensor_cores, "target", target):
        check_gradients(CAUSAL, *operands(350, 300, 64, leading=(2,)))
        check_gradients(MODIFIED, *operands(300, 300, 128, 72, leading=(1,)))


@pytest.mark.parametrize("cap", [0.01, 1, 1e6])
def test_a_soft_cap_is_accurate_at_any_scale(cap, real):
    attend = attending(score_mod=lambda score, *_: max(cap, 3) * np.tanh(score / cap))
    check(attend, *operands(100, 100, 32))


def test_a_branch_on_a_setting_keeps_the_kernel(cuda):
    def attend(q, k, v, cap):
        def capped(score, *_):
            return max(cap, 3) * np.tanh(score / cap) if cap else score

        return nn.attention(q, k, v, score_mod=capped)

    compiled = framejit.compile(attend, device="cuda", fullgraph=True)
    arrays = operands(20, 20, 16, leading=(1,))
    for cap, kernels in ((0.5, 1), (2.5, 0), (0.0, 1)):
        with using_kernels(kernels):
            got = compiled(*arrays, cap)
        assert_close(got, attend(*widened(arrays), cap))


def test_functions_a_window_and_shared_keys(real_tensor_cores):
    q, k, v = operands(300, 300, 24, 40)
    check(MODIFIED, q, k[:1], v)


@pytest.mark.slow
def test_gradients_with_functions(hopper):
    q, k, v = operands(150, 150, 16, leading=(2,))
    check_gradients(MODIFIED, q, k[:1], v)


def test_gradients_of_long_functions_and_of_rows_that_see_nothing(cuda):
    attend = attending(
        causal=True,
        score_mod=lambda score, i, j: np.sin(score) + np.cos(np.float32(0.1) * i),
        mask_mod=lambda i, j: np.cos(i * j) > -0.9,
    )
    check_gradients(attend, *operands(170, 100, 8, 7, leading=()))


def test_a_saved_program_gets_the_kernel(hopper, tmp_path):
    attend = attending(causal=True, mask_mod=same_document)
    arrays, path = operands(70, 90, 8), tmp_path / "attend.fj"
    dynamic = {name: 1 for name in "qkv"}
    framejit.export(attend, tuple(operands(40, 50, 8)), dynamic=dynamic).save(path)
    with using_kernels(0):
        assert_close(framejit.load(path)(*arrays), attend(*widened(arrays)))
    with framejit.config.patch(device="cuda"), using_kernels(1):
        assert_close(framejit.load(path)(*arrays), attend(*widened(arrays)))


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"tanh"', '"save"', "not a function"),
        ('"element", "float32"', '"element", "float64"', "reads an operand wrongly"),
        ('"parameter", "float32", 0', '"parameter", "float32", 1', "reads its adjoint"),
        ('"parameter", "int64", 2', '"parameter", "int64", 9', "not between"),
    ],
)
def test_a_files_formula_is_checked(old, new, problem, monkeypatch):
    call = saving.FileWriter._call

    def spoiled(self, node):
        return json.loads(json.dumps(call(self, node)).replace(old, new))

    monkeypatch.setattr(saving.FileWriter, "_call", spoiled)
    with pytest.raises((LoadError, ExportError), match=problem):
        framejit.export(MODIFIED, tuple(operands(4, 4, 4)))


@pytest.mark.parametrize("features", [32, 64, 80, 128, 256])
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_head_sizes(features, dtype, real_tensor_cores):
    arrays = operands(700, 900, features, leading=(2,), dtype=dtype)
    check(CAUSAL, *arrays)
    check_gradients(CAUSAL, *arrays)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_on_a_gpu(name, real_tensor_cores):
    attend, arrays = attending(**FUNCTIONS[name]), operands(333, 333, 64)
    with np.errstate(all="ignore"):
        check(attend, *arrays)
        check_gradients(attend, *arrays)


def test_any_lengths_and_window_share_one_graph(real_tensor_cores):
    def attend(q, k, v, left, right):
        return nn.attention(q, k, v, window=(left, right), mask_mod=lambda h, i, j: j % 300 < 200)

    compiled, generator = (
        framejit.compile(attend, device="cuda", dynamic=True),
        np.random.default_rng(0),
    )
    with using_kernels(1):
        for _ in range(12):
            heads, *lengths, left, right = map(int, generator.integers(2, [40, 500, 900, 600, 90]))
            arrays = operands(*lengths, 32, leading=(heads,))
            assert_close(compiled(*arrays, left, right), attend(*widened(arrays), left, right))


def test_many_items_give_the_same_bits_on_every_run(real_tensor_cores):
    got, again = check_gradients(CAUSAL, *operands(600, 600, 32, leading=(5, 9)))
    assert all(np.array_equal(*pair) for _ in range(5) for pair in zip(got, again(), strict=True))


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 700), (700, 1), (65, 129)])
def test_short_sequences(queries, keys, real_tensor_cores):
    check(attending(), *operands(queries, keys, 64))


def test_heads_that_are_views_grouped_and_unaligned(real_tensor_cores):
    def attend(x):
        heads = x[..., 1:].reshape(2, 150, 2, 5, 36).transpose(0, 2, 3, 1, 4)
        return nn.attention(heads[:, :, :3], heads[:, :, 3:4], heads[:, :, 4:, ::-1], causal=True)

    check(attend, normal(2, 150, 361))
    check_gradients(attend, normal(2, 150, 361))


@pytest.mark.parametrize("size", [30, 1e4])
def test_large_scores(size, real_tensor_cores):
    """They are whole numbers, and for one key far higher than for any other."""
    q, k, v = operands(200, 400, 32)
    k = np.sign(k) * np.float16(size)
    q = k[:, ::-2].copy()
    np.testing.assert_allclose(check(attending(), q, k, v), v[:, ::-2], rtol=1e-3, atol=1e-6)
    by_values = framejit.grad(lambda v: nn.attention(q, k, v).sum(dtype="f"), device="cuda")(v)
    np.testing.assert_allclose(by_values[..., 0], np.tile([0, 1], (3, 200)), atol=1e-3)


def test_hidden_blocks_are_not_read(real_tensor_cores):
    q, k, v = operands(900, 900, 32)
    v[:, 384:] = np.nan
    for options in {"causal": True}, {"mask_mod": lambda head, query, key: key <= query}:
        with using_kernels(1):
            out = framejit.compile(attending(**options), device="cuda")(q, k, v)
        assert np.isfinite(out[:, :384]).all() and np.isnan(out[:, 384:]).all()


def test_layers_in_a_loop(real):
    def layers(x, count):
        for _ in range(count):
            x = CAUSAL(x, x, x) / 2 + x / 2
        return x

    x = normal(2, 40, 8)
    compiled = framejit.compile(layers, device="cuda", dynamic=True)
    with using_kernels(1):
        np.testing.assert_allclose(compiled(x, 5), layers(x.astype(float), 5), atol=1e-2)


def test_gradients_of_layers_in_a_loop(real):
    def layers(x):
        for _ in range(rolled(3)):
            x = CAUSAL(x, x, x)
        return x

    x, loss = normal(2, 100, 16), lambda x: layers(x).sum(dtype=np.float32)
    with using_kernels(2):
        got = framejit.grad(loss, device="cuda")(x)
    np.testing.assert_allclose(got, framejit.grad(loss)(x.astype(float)), atol=0.05, rtol=0.01)
