"""The op table's samples on a GPU: all rows on a real one, and a few of them emulated."""

import pytest

from framejit import codegen_gpu
from framejit.ops.samples import sample_arguments
from tests.codegen_gpu.emulator import emulated
from tests.ops.harness import Variant, check_call
from tests.ops.test_rows import ROWS, generator_for, later_calls, random_variant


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
            )


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_sample(row, real):
    check_row(row, sample_arguments(row))


@pytest.mark.parametrize("row", generator_for("gpu").sample(ROWS, 15), ids=lambda row: row.name)
def test_one_sample_emulated(row):
    with emulated("cuda"):
        check_row(row, sample_arguments(row)[:1])
