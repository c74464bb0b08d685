"""Gauss-Seidel sweeps of a plate, with slices for all of a row but its left neighbours."""

FAMILY = "stepped"


def inputs(rng, scale=1):
    side = round(200 * scale**0.25)
    return rng.random((side, side)), rng.normal(0, 0.01, (side, side)), round(32 * scale**0.5)


def run(plate, heating, sweeps):
    rows, columns = plate.shape
    for _ in range(sweeps):
        for r in range(1, rows - 1):
            plate[r, 1:-1] = plate[r - 1, 1:-1] + plate[r + 1, 1:-1] + plate[r, 2:]
            plate[r, 1:-1] += heating[r, 1:-1]
            for c in range(1, columns - 1):
                plate[r, c] = (plate[r, c] + plate[r, c - 1]) / 4.1
