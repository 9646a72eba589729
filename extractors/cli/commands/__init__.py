"""One module per command, each with a `command`. They import what is slow only when they run."""
