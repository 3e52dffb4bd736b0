"""Checkpoints, and the user's code."""
