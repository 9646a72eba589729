"""Many files, wherever they lie, as one table for each shape."""
