"""Running the shards of a job on a Dask cluster."""
