"""Standalone C, which needs no runtime."""
