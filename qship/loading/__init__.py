"""Loading turns checkpoints and the user's code into a network that can be run."""
