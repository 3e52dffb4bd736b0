"""A no-limit Texas Hold'em table, and a bot whose network ships through qship."""
