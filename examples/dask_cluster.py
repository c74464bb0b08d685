"""Compiled functions on a Dask cluster, in `map_blocks`, `map_overlap` and `xarray.apply_ufunc`.

A compiled function pickles as the plain one does. Each worker compiles it at its first block, and
uses that code for all the rest. Needs `pip install "dask[array,distributed]" xarray`.
"""

import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster

import framejit


@framejit.compile
def dew_point(celsius, humidity):
    gamma = np.log(humidity) + 17.625 * celsius / (243.04 + celsius)
    return 243.04 * gamma / (17.625 - gamma)


@framejit.compile
def smooth(field, steps=4):
    for _ in range(steps):
        across = np.roll(field, 1, axis=0) + np.roll(field, -1, axis=0)
        along = np.roll(field, 1, axis=1) + np.roll(field, -1, axis=1)
        field = 0.5 * field + 0.125 * (across + along)
    return field


@framejit.compile
def longest_warm_spell(celsius, threshold):
    longest = np.zeros(len(celsius), np.int64)
    for station in range(celsius.shape[0]):
        spell = 0
        for day in range(celsius.shape[1]):
            spell = spell + 1 if celsius[station, day] > threshold else 0
            longest[station] = max(longest[station], spell)
    return longest


def main():
    rng, layout = da.random.default_rng(0), {"size": (1024, 512), "chunks": (128, 512)}
    lazy_celsius, lazy_humidity = rng.normal(18, 6, **layout), rng.uniform(0.2, 1, **layout)

    # Given `meta` or the dtypes, Dask makes no trial call on empty blocks.
    meta = np.empty((0, 0))
    dew = da.map_blocks(dew_point, lazy_celsius, lazy_humidity, meta=meta)
    smoothed = da.map_overlap(smooth, lazy_celsius, depth=4, boundary="periodic", meta=meta)
    spells = xr.apply_ufunc(
        longest_warm_spell,
        xr.DataArray(lazy_celsius, dims=("station", "day")),
        kwargs={"threshold": 22.0},
        input_core_dims=[["day"]],
        dask="parallelized",
        output_dtypes=[np.int64],
    )

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        results = [lazy.compute() for lazy in (dew, smoothed, spells)]
        by_worker = client.run(framejit.stats)

    celsius, humidity = lazy_celsius.compute(), lazy_humidity.compute()
    with framejit.config.patch(disable=True):
        expected = dew_point(celsius, humidity), smooth(celsius), longest_warm_spell(celsius, 22.0)
    for result, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, want, rtol=1e-12, atol=1e-12)
    print("All three results agree with NumPy's.")
    for number, stats in enumerate(by_worker.values()):
        print(f"worker {number}: {stats.graphs} graphs, {stats.recompiles} recompiles")


if __name__ == "__main__":
    main()
