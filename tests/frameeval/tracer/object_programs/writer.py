"""Writes a program from a seed: `arguments(trial)`, and `run`, which has a loop or a recursion."""

import random
import re
import textwrap

from tests.frameeval.tracer.object_programs import grammar

HEADER = "from tests.frameeval.tracer.object_programs.world import *\n"
_DEEPEST = 4  # rules within rules, after which only the shortest choices are made

_BLOCKS = [
    *["if <test>:\n{}"] * 4,
    "if <test>:\n{}\nelse:\n{}",
    "if <test> and <test>:\n{}",
    "for v in <iterable>:\n    $x += v\n{}",
    "try:\n{}\nexcept <error>:\n    $n += 1",
    "try:\n{}\nexcept Exception:\n{}",
    "try:\n{}\nfinally:\n{}",
]
_LOOPS = [
    "for i, k in enumerate(data):\n{}",
    "for i in range(len(data)):\n    k = data[i]\n{}",
    "i = -1\nwhile i + 1 < len(data):\n    i += 1\n    k = data[i]\n{}",
]

# `{body}` is the statements, `{state}` the variables, and `{shared}` declares them nonlocal.
_RECURSIVE = """\
def visit(i, data, {state}):
    if i >= len(data):
        return {state}
    k = data[i]
{body}
    {state} = visit(i + 1, data, {state})
{after}
    return {state}
"""
_MUTUAL = """\
def visit(i, data, {state}):
    k = data[i]
{body}
    return 1 + descend(2 * i + 1, data, {state}) + descend(2 * i + 2, data, {state})

def descend(i, data, {state}):
    if i >= len(data):
        return 0
    k = data[i]
{after}
    return visit(i, data, {state})
"""
_CLOSURE = """\
def visit(i):
    nonlocal {state_names}
    k = data[i]
{body}
    if 2 * i + 2 < len(data):
        visit(2 * i + 1)
        visit(2 * i + 2)
visit(0)"""
_GENERATOR = """\
def produce(data, {state}):
    for i, k in enumerate(data):
{inner_body}
        yield i, k
"""
_CACHED = """\
@functools.{cache}
def memo(i, k):
    EVENTS.append(i)
    return <leaf> if i < 2 else memo(i - 1, k) + memo(i // 2, <next>)
"""
_CACHES = ["cache", "lru_cache(None)", "lru_cache(4)", "lru_cache(None, typed=True)"]


def _indented(text, levels=1):
    return textwrap.indent(text, "    " * levels)


class _Writer:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        themes = rng.sample(sorted(grammar.THEMES), rng.choice([1, 1, 2]))
        self.rules = {name: [choices] for name, choices in grammar.RULES.items()}
        for theme in themes:
            for name, choices in grammar.THEMES[theme].items():
                self.rules.setdefault(name, []).extend(
                    [choices] * (5 if name == "statement" else 1)
                )
        for name, choices in grammar.BREAKS.items() if rng.random() < 0.25 else ():
            self.rules[name] = [*self.rules[name] * 2, choices]
        mortal = ["Mortal"] * ("lifetimes" in themes)
        self.rules["class"] = [rng.sample(grammar.CLASSES, rng.choice([1, 1, 2])) + mortal]
        self.rules["leaf"] = [["k", "1", "0.5", "checked(k)", "2**61", "(k,)"]]
        self.rules["next"] = [["k", "k % 2", "1.0", "i"]]
        self.starts = {}  # by variable, each after those that it names

    def expand(self, template, depth=0):
        def choose(match):
            choices = self.rng.choice(self.rules[match[1]])
            if depth >= _DEEPEST:
                choices = sorted(self.rules[match[1]][0], key=lambda each: each.count("<"))[:2]
            return self.expand(self.rng.choice(choices), depth + 1)

        return re.sub(r"\$(\w+)", self.variable, re.sub(r"<(\w+)>", choose, template))

    def variable(self, match):
        if (name := match[1]) not in self.starts:
            start, other = (self.rng.choice(grammar.VARIABLES[name]) for _ in range(2))
            if self.rng.random() < 0.12:  # The guards have to notice.
                start = f"({other}) if trial else ({start})"
            self.starts[name] = self.expand(start)
        return name

    def statement(self):
        if self.rng.random() < 0.65:
            return self.expand("<statement>")
        parts = self.expand(self.rng.choice(_BLOCKS)).split("{}")
        return "".join(part + _indented(self.statement()) for part in parts[:-1]) + parts[-1]

    def statements(self, most):
        return "\n".join(self.statement() for _ in range(self.rng.randint(1, most)))

    def loop(self, body):
        if self.rng.random() < 0.15:
            body += self.expand("\nif <test> and i > 9:\n    ") + self.rng.choice(
                ["break", "return k"]
            )
        return self.rng.choice(_LOOPS).replace("{}", _indented(body))

    def program(self):
        rng, helpers = self.rng, ""
        shape = rng.choice([*["loop"] * 9, "line", "down", "tree", "closure", "generator", "memo"])
        self.expand("$n")
        body = self.statements(3 if shape in ("loop", "line") else 2)
        after = self.statement() if shape in ("down", "tree", "generator") else ""
        if shape == "memo":
            helpers = self.expand(_CACHED).format(cache=rng.choice(_CACHES))
            body += self.expand("\n$things.append(memo(i % 9, <int>))")
        main = self.loop(body) if shape in ("loop", "memo") else ""
        names = ", ".join(self.starts)
        fields = {"state": names + ",", "state_names": names, "inner_body": _indented(body, 2)}
        fields |= {"body": _indented(body), "after": _indented(after)}
        if shape == "line":
            main = f"i, k = len(data), data[0]\n{body}"
        elif shape == "down":
            helpers, main = _RECURSIVE.format(**fields), f"{names}, = visit(0, data, {names})"
        elif shape == "tree":
            helpers, main = _MUTUAL.format(**fields), f"n += visit(0, data, {names})"
        elif shape == "closure":
            main = _CLOSURE.format(**fields)
        elif shape == "generator":
            helpers = _GENERATOR.format(**fields)
            main = f"for i, k in produce(data, {names}):\n{_indented(after)}"
        return self.module(helpers, main)

    def module(self, helpers, main):
        """A variable is an argument if an argument's start names it, and otherwise by chance."""
        outside = {}
        for name, start in reversed(self.starts.items()):
            is_named = any(re.search(rf"\b{name}\b", each) for each in outside.values())
            if is_named or re.search("trial|numbers", start) or self.rng.random() < 0.55:
                outside[name] = start
        outside = dict(reversed(outside.items())) | {"data": self.expand("<data>")}
        local = {name: start for name, start in self.starts.items() if name not in outside}
        returned = [name for name in self.starts if self.rng.random() < 0.85]

        def function(head, starts, *rest):
            lines = [*(f"{name} = {start}" for name, start in starts.items()), *rest]
            return f"def {head}:\n" + _indented("\n".join(lines)) + "\n"

        parameters = ", ".join(outside)
        arguments = function("arguments(trial)", outside, f"return {parameters},")
        run = function(f"run({parameters})", local, main, f"return [{', '.join(returned)}]")
        return "\n".join(filter(None, [HEADER, arguments, helpers, run]))


def source(seed):
    return _Writer(seed).program()
