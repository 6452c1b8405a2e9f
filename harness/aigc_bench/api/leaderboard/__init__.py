"""`leaderboard`: a public ranking, kept as plain files in a git repository."""
