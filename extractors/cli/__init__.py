"""The `extractors` command."""
