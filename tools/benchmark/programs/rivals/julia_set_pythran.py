"""Pythran port of julia_set, with the rows shared between threads."""

# pythran export run(complex, int, int, int)
import numpy as np


def escape_time(x, y, c, limit):
    n = 0
    while n < limit and x * x + y * y <= 4.0:
        x, y = x * x - y * y + c.real, 2 * x * y + c.imag
        n += 1
    return n


def run(c, width, height, limit):
    image = np.zeros((height, width), dtype=np.int32)
    # omp parallel for schedule(dynamic)
    for row in range(height):
        y = -1.2 + 2.4 * (row + 0.5) / height
        for col in range(width):
            image[row, col] = escape_time(-1.5 + 3.0 * (col + 0.5) / width, y, c, limit)
    return image
