"""Reading and writing users' files: what may be replaced, and what a build has read."""
