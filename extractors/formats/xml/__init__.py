"""XML. Attributes and children become columns by local name, with their text as written."""
