"""Programs that use qship from outside, through its commands and its public API."""
