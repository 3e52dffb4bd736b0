"""The worker processes in which torch and the runtimes run."""
