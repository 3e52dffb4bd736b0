"""Stable-Baselines3 archives. The usual policies are rebuilt from plain JSON and weights, so nothing runs."""
