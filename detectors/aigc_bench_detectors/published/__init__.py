"""The field's published detectors, with their authors' weights."""
