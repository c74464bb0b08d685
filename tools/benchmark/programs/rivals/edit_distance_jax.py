"""JAX rewrite of edit_distance."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

jax.config.update("jax_enable_x64", True)


@jax.jit
def kernel(reference, reads):
    ramp = 2 * jnp.arange(reads.shape[1] + 1)[:, None]

    def step(row, base):  # the dependence on the left neighbour becomes a running minimum
        best = jnp.minimum(row[1:] + 2, row[:-1] + 3 * (base != reads.T))
        return lax.cummin(jnp.vstack([row[:1] + 2, best]) - ramp, axis=0) + ramp, None

    return lax.scan(step, jnp.tile(ramp, (1, len(reads))), reference)[0][-1]


def run(reference, reads):
    return np.asarray(kernel(reference, reads))
