"""Find a rod's conductivity from its final temperatures, by differentiating the simulation.

The simulation is ordinary NumPy: a time loop that updates its array in place.
"""

import numpy as np
from scipy.optimize import minimize

import framejit


def simulate(parameters, start, steps):
    """Conduction that grows with the temperature, and a loss of heat to the air."""
    conductivity, growth, loss = parameters
    u = start.copy()
    for _ in range(steps):
        curvature = u[2:] - 2 * u[1:-1] + u[:-2]
        u[1:-1] += (conductivity + growth * u[1:-1]) * curvature - 1e-3 * loss * u[1:-1]
    return u


def misfit(parameters, start, measured, steps):
    return np.sum((simulate(parameters, start, steps) - measured) ** 2)


def experiment(points=1000, steps=1000):
    x = np.linspace(0, 1, points)
    start = np.sin(20 * np.pi * x**2) ** 2
    truth = np.array([0.2, 0.1, 0.3])
    return truth, (start, simulate(truth, start, steps), steps)


def main():
    truth, data = experiment()
    fit = minimize(
        framejit.value_and_grad(misfit),
        x0=[0.05, 0.0, 0.0],
        args=data,
        jac=True,
        bounds=[(0, 0.3), (0, 0.15), (0, 1)],
        tol=1e-14,
    )
    print(f"found {fit.x.round(6)} in {fit.nfev} evaluations; the truth is {truth}")
    np.testing.assert_allclose(fit.x, truth, rtol=1e-4)


if __name__ == "__main__":
    main()
