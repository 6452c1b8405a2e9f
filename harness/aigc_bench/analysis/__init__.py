"""From stored scores to typed results. Nothing here formats text for a reader."""
