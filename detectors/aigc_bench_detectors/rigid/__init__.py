"""Studies of RIGID that are commands of their own."""
