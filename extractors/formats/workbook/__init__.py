"""Workbooks. Each file format gives its cells in one form, and one set of rules makes a table of them."""
