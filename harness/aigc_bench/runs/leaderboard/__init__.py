"""The files of a public leaderboard: protocols, entries and verification records."""
