"""Seeded rows for the workloads."""

import numpy as np
import polars as pl

ISO = "%Y-%m-%dT%H:%M:%S%.3fZ"


def telemetry(rows, seed=1):
    """A time, two short strings, six floats and two integers."""
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "time": pl.Series(1715673600000 + np.arange(rows) * 10).cast(pl.Datetime("ms")),
            "stand": pl.Series(["alpha", "bravo", "charlie"]).gather(random.integers(0, 3, rows)),
            "state": pl.Series(["idle", "run", "purge", "hold"]).gather(random.integers(0, 4, rows)),
            **{f"sensor{index}": np.round(random.normal(100, 50, rows), 4) for index in range(6)},
            "seq": np.arange(rows),
            "code": random.integers(0, 5000, rows),
        }
    )


def with_text_time(frame, pattern=ISO):
    return frame.with_columns(pl.col("time").dt.strftime(pattern))


def made(path, write):
    """`path`, which `write(path)` makes unless an earlier run has."""
    if not path.exists():
        partial = path.with_name(f"partial-{path.name}")
        write(partial)
        partial.rename(path)
    return path
