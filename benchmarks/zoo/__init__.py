"""Public models, each exported with one command and judged against its source, outside the gate."""
