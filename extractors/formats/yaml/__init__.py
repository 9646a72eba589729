"""YAML. Scalars are kept as written, because YAML 1.1 would make `NO` false and `0017` fifteen."""
