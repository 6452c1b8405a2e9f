"""The dual-tower detector: trained on degraded views, calibrated, and able to abstain."""
