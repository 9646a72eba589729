"""Finding sources, `registry.yaml`, and building and registering images."""
