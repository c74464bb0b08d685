"""The op table's samples on a GPU: all rows on a real one, and a few of them emulated."""

import numpy as np
import pytest

from framejit import codegen_gpu
from framejit.codegen_gpu.routines import decompositions, fourier, systems
from framejit.ops.samples import sample_arguments
from framejit.runtime.backends import runs_natively
from tests.codegen_gpu.emulator import emulated
from tests.ops import harness
from tests.ops.harness import Variant, check_call
from tests.ops.test_rows import ROWS, generator_for, later_calls, random_variant

# Where NumPy leaves an order open, the one that a GPU gives for real numbers.
IN_FULL_ORDER = {
    "argsort": lambda a, axis=-1, **_: np.argsort(a, axis, "stable"),
    "argpartition": lambda a, kth, axis=-1: np.argsort(a, axis, "stable"),
    "partition": lambda a, kth, axis=-1: np.sort(a, axis),
    "unique_values": lambda a: np.unique(a, equal_nan=False),
}


@pytest.fixture(autouse=True)
def _open_orders_are_settled(monkeypatch):
    run_numpy = harness.run_numpy

    def run(function, arguments, operands):
        outcome = run_numpy(function, arguments, operands)
        if function.__name__ not in IN_FULL_ORDER or isinstance(outcome, Exception):
            return outcome
        args, kwargs = harness.evaluate(arguments, operands)
        if args[0].dtype.kind in "biuf":
            settled = IN_FULL_ORDER[function.__name__](*args, **kwargs)
            (args[0] if outcome is None else outcome)[...] = settled
        return outcome

    monkeypatch.setattr(harness, "run_numpy", run)


def rounds_otherwise(extern):
    """Sorts and draws have to give NumPy's bits."""
    families = decompositions, fourier, systems
    by_vendor = any(extern.routine.function in family.ALGORITHMS for family in families)
    return by_vendor or runs_natively(extern)


def check_row(row, samples):
    generator = generator_for(row.name, "gpu")
    for arguments in samples:
        for variant in (Variant(), random_variant(row, generator)):
            later = later_calls(variant)
            check_call(
                row.functions[0],
                arguments,
                variant,
                later,
                lambda graph: codegen_gpu.compile_graph(graph, "cuda"),
                rounds_otherwise,
            )


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_sample(row, real):
    check_row(row, sample_arguments(row))


@pytest.mark.parametrize("row", generator_for("gpu").sample(ROWS, 15), ids=lambda row: row.name)
def test_one_sample_emulated(row):
    with emulated("cuda"):
        check_row(row, sample_arguments(row)[:1])
