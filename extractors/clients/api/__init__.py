"""Reading rows from any web API that the user describes: its requests, its pages and its window of time."""
