"""Cache keys, the score store, the fit store and pruning."""
