"""Cluster points by Lloyd's iteration, with distances by broadcasting."""

FAMILY = "mixed"


def inputs(rng, scale=1):
    centres = rng.normal(0, 4, (12, 6))
    points = centres[rng.integers(0, 12, 20_000 * scale)]
    points += rng.standard_normal(points.shape)
    return points, points[:12].copy(), 10


def run(points, centres, rounds):
    for _ in range(rounds):
        labels = ((points[:, None, :] - centres[None]) ** 2).sum(axis=2).argmin(axis=1)
        for k in range(len(centres)):
            members = points[labels == k]
            if len(members):
                centres[k] = members.mean(axis=0)
    return labels
