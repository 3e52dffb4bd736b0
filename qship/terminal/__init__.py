"""What every command shares: its flags, its output and its exit status."""
