"""Records, run directories, comparability and merging."""
