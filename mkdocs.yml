# `make docs` builds this into build/docs. Its pages load nothing from another site.
site_name: hflow
site_dir: build/docs
use_directory_urls: false  # so that the pages can be opened as files

theme:
  name: material
  font: false  # web fonts come from another site
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - docsite/references.py
  - docsite/links.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
            line_length: 80

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as on GitHub

nav:
  - Get started:
      - Overview: index.md
      - tutorial.md
  - Guides:
      - For a teleoperation team: tutorial-subtasks.md
      - For a data vendor: tutorial-vendor.md
      - For a robot fleet: tutorial-fleet.md
  - Concepts:
      - glossary.md
      - Getting data in:
          - recordings.md
          - importing.md
          - recording.md
          - collecting.md
          - datahive.md
      - Processing:
          - running.md
          - steps.md
          - spatial.md
          - models.md
          - quality.md
      - Exploring and reviewing:
          - catalog.md
          - messages.md
          - search.md
          - review.md
          - episode-page.md
          - annotations.md
          - report.md
      - Making datasets:
          - manifests.md
          - features.md
          - training.md
          - exporting.md
      - Sharing data:
          - delivery.md
          - redaction.md
          - consent.md
      - Operating:
          - airflow.md
          - storage.md
          - scale.md
          - upgrading.md
          - plugins.md
  - Reference:
      - Python:
          - python.md
          - hflow: python/hflow.md
          - hflow.airflow: python/hflow.airflow.md
          - hflow.checks: python/hflow.checks.md
          - hflow.doctor: python/hflow.doctor.md
          - hflow.formats: python/hflow.formats.md
          - hflow.models: python/hflow.models.md
          - hflow.testing: python/hflow.testing.md
          - hflow.ui: python/hflow.ui.md
          - Returned objects: python/returned.md
      - commands.md
      - views.md
      - errors.md
      - Built-in checks:
          - checks-cameras.md
          - checks-time.md
          - checks-joints.md
          - duplicates.md
      - canonical-format.md
      - benchmarks.md
      - limits.md
      - architecture.md
