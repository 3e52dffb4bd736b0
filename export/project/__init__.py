"""`qship build` and `qship check`: the models that qship.toml lists."""
