"""The schemas of `run.json` and `model.json`. A field with a default is absent from older files."""
