site_name: aigc-bench
site_description: Measure detectors of AI-generated images.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [harness]
          options:
            # Static analysis only, so that building the manual imports no model library.
            allow_inspection: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_signature_annotations: true
            filters: ["!^_", "!^model_config$"]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Quick start: index.md
  - Concepts: concepts.md
  - Run a benchmark:
      - Commands: commands.md
      - Suites: suites.md
      - Attacks: attacks.md
      - Data: data.md
      - Benchmarks: benchmarks.md
      - Splits: splits.md
      - Large runs: scaling.md
  - Use the results:
      - Results: results.md
      - Tables for a paper: paper.md
      - Compare releases: compare.md
      - Errors, merges and seeds: errors.md
      - Reproduce a run: reproduce.md
      - A public leaderboard: leaderboard.md
  - Detectors:
      - Built-in detectors: detectors.md
      - Adapters: adapters.md
      - Plugins: plugins.md
      - The dual tower: dual-tower.md
      - The RIGID paper: rigid-paper.md
  - Score new images:
      - Saved models: models.md
      - Serve a model: serving.md
      - Calibration: calibration.md
      - Windows and tiles: regions.md
      - Provenance: provenance.md
      - Explain a score: explain.md
  - Reference:
      - Command line: reference/cli.md
      - Python API: reference/api.md
      - Plugin SDK: reference/sdk.md
      - Measurements: measurements.md
      - Architecture: architecture.md
