"""CSV, TSV and aligned columns."""
