"""Graph breaks, generators and the order of side effects."""

import contextlib
import io
import json
import sys

import numpy as np

N = 200_003


def data(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2.0, shape)


def opaque(value):
    """Return a plain value unchanged, by a route that no tracer can follow."""
    return json.loads(json.dumps(value))


def case_prints_see_intermediate_state(jit):
    """Each print happens once per call, in order, and sees the writes made before it."""

    def chatty(x):
        print("start", int(x[0]))
        x += 1
        print("middle", int(x[0]))
        x *= 3
        print("end", int(x[-1]))
        return x - 1

    f, x, out = jit(chatty), np.arange(N), io.StringIO()
    with contextlib.redirect_stdout(out):
        results = f(x), f(x)
    return results, x, out.getvalue()


def case_break_three_frames_deep(jit):
    """Every frame has operands pending on its stack when the innermost one breaks."""
    log = []

    def inner(x):
        log.append("inner")
        return x * 2.0 + opaque(1.5) * x

    def middle(x):
        log.append("middle")
        y = (x + 1.0) * inner(x * 0.5)
        log.append("middle done")
        return y

    def outer(x):
        return [np.sqrt(x), x * 3.0 + middle(x + 2.0), np.clip(middle(x), 2.0, opaque(9.0))]

    f = jit(outer)
    return f(data(N)), f(data(N, seed=1)), log


def case_cell_shared_across_a_break(jit):
    """A nested function rebinds its parent's variable on both sides of a break."""

    def outer(x):
        total = x * 0.0

        def add(k):
            nonlocal total
            total = total + x * k
            total = total * opaque(2.0)

        add(1.0)
        halfway = total
        add(3.0)
        return halfway, total, lambda: total + 1.0

    halfway, total, later = jit(outer)(data(100))
    return halfway, total, later()


def case_view_stays_live_across_a_break(jit):
    """A view of an intermediate, made before a break, sees the writes made after it."""

    def run(x):
        y = x * 2.0
        evens = y[::2]
        y[0] = opaque(-1.0)
        evens += 10.0
        if y[2] > 0.0:
            y *= 0.5
        return evens, y

    evens, y = jit(run)(data(N))
    return evens, y, np.shares_memory(evens, y)


def case_state_changed_during_a_break(jit):
    """Code run in a break changes an array and a setting that were already read."""
    settings, weights = {"gain": 2.0}, data(N, seed=1)

    def run(x):
        before = x * weights * settings["gain"]
        exec("s['gain'] += 1.0; w += 1.0", {"s": settings, "w": weights})
        return before, x * weights * settings["gain"]

    f, x = jit(run), data(N)
    return f(x), f(x), settings, weights


def case_generator_escapes_and_stays_lazy(jit):
    """A returned generator runs only when asked, takes send() and has a return value."""
    log = []

    def start(x):
        def steps(y):
            log.append("started")
            k = yield y + x
            yield y * k + x
            return "finished"

        return steps(x * 2.0)

    x = data(100)
    gen = jit(start)(x)
    log.append("created")
    x += 1.0
    values = [next(gen), gen.send(3.0)]
    try:
        next(gen)
    except StopIteration as stop:
        values.append(stop.value)
    return type(gen), values, log


def case_iterator_argument_partly_consumed(jit):
    """An iterator passed in is advanced only as far as the function reads it."""

    def take_two(x, source):
        for count, k in enumerate(source):
            x = x * k + 1.0
            if count == 1:
                break
        return x

    f, x = jit(take_two), data(100)
    source = reversed([1.0, 2.0, 3.0, 4.0, 5.0])
    return f(x, source), f(x, source), list(source)


def case_list_grows_while_iterated(jit):
    """A loop visits items appended during it, and class-level state records them."""

    class Trail:
        seen = []

    def expand(x):
        work = [x]
        for item in work:
            Trail.seen.append(item.sum())
            if len(work) < 4:
                work.append(item * 0.5 + 1.0)
        return work

    f = jit(expand)
    return f(data(100)), f(data(100, seed=1)), Trail.seen


def case_branches_and_recursion_on_array_values(jit):
    """Recursion depth and short-circuit operators depend on the data of each call."""

    def shrink(x, depth):
        if x.max() > 8 and not (depth >= 4 or x.min() < 0):
            return shrink(x // 2, depth + 1) + depth
        return x

    def run(x):
        return shrink(x + 1, 0) * 2

    f, x = jit(run), np.arange(N)
    return [f(v) for v in (x % 7, x % 40, x, x - 5)]


def case_locals_visible_to_introspection(jit):
    """locals(), eval and a callee's look at its caller all see the function's variables."""

    def peek(name):
        return sys._getframe(1).f_locals[name]

    def run(x):
        doubled = x * 2.0
        shifted = x + 1.0
        return eval("doubled + shifted"), peek("doubled"), sorted(locals())

    return jit(run)(data(100))
