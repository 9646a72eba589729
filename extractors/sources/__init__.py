"""One module or package per extractor id."""
