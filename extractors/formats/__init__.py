"""Bytes to batches, one module per format."""
