"""Batches to finished files: names, types, timestamps and the writers."""
