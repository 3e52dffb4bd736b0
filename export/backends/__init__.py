"""One package for each target."""
