"""JAX rewrite of limited_diffusion."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)


def limited(flux, slope):
    return jnp.where(flux * slope > 0, 0.0, flux)


@jax.jit
def kernel(field, strength):
    centre = field[1:-1, 1:-1]
    curve = 4 * centre - (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2])
    east = limited(jnp.diff(curve[:, 1:-1], axis=0), jnp.diff(centre[:, 1:-1], axis=0))
    north = limited(jnp.diff(curve[1:-1], axis=1), jnp.diff(centre[1:-1], axis=1))
    outflow = east[1:] - east[:-1] + north[:, 1:] - north[:, :-1]
    return field[2:-2, 2:-2] - strength * outflow


def run(field, strength):
    return np.asarray(kernel(field, strength))
