"""Networks, weights and inputs that the detectors share."""
