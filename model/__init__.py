"""Connect 4: the rules, the players, the networks and their checkpoints."""
