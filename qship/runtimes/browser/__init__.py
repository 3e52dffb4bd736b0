"""Headless browsers, the npm packages that run in them, and the scripts that load those."""
