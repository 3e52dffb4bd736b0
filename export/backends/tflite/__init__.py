"""A TFLite graph in memory, and how it is written."""
