"""A report as a table, as data for CI, and as a page."""
