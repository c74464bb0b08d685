"""All-pairs shortest paths by Floyd and Warshall's three loops."""

FAMILY = "scalar"


def inputs(rng, scale=1):
    n = round(120 * scale ** (1 / 3))
    return (rng.uniform(1, 100, (n, n)),)


def run(length):
    n = len(length)
    for via in range(n):
        for start in range(n):
            for end in range(n):
                if length[start, via] + length[via, end] < length[start, end]:
                    length[start, end] = length[start, via] + length[via, end]
