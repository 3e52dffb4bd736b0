"""Headless Chromium, the npm packages that run in it, and the scripts that load them."""
