site_name: tailmean
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another host.
exclude_docs: "*.py"
hooks: [docs/root_pages.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            heading_level: 3
            show_root_heading: true
            show_signature_annotations: false
            show_source: false
            merge_init_into_class: true
nav:
  - index.md
  - tutorial.md
  - How to:
      - data.md
      - models.md
      - new-site.md
      - evidence.md
      - notebooks.md
      - benchmarks.md
      - search.md
      - objectives.md
      - encoders.md
      - cluster.md
  - Reference:
      - commands.md
      - python.md
      - settings.md
      - tables.md
      - images.md
      - runs.md
      - datasets.md
      - glossary.md
      - changelog.md
  - Method and results:
      - method.md
      - results.md
      - performance.md
      - architecture.md
