"""Two of the CPU benchmark's float64 time loops, at sizes that fill the GPU."""

import numpy as np

from tools.benchmark.programs import lattice_boltzmann, seismic_wave
from tools.gpu_benchmark.program import Program


def _program(module, scale):
    def inputs(xp, rng):
        made = module.inputs(np.random.default_rng(1), scale)
        return tuple(xp.asarray(x) if isinstance(x, np.ndarray) else x for x in made)

    name = module.__name__.rpartition(".")[2]
    return Program(module.run, inputs, label=name, tolerance=1e-9, writes=True)


PROGRAMS = [_program(seismic_wave, 200), _program(lattice_boltzmann, 300)]
