site_name: tailmean
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: material
  font: false # It would be fetched from another host.
  features: [navigation.sections, navigation.footer, toc.integrate, content.code.copy]
extra:
  generator: false
extra_css: [manual.css]
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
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
            extensions: [docs/shared_lines.py]
            docstring_section_style: list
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
      - tasks.md
      - time.md
      - models.md
      - shipping.md
      - new-site.md
      - labelling.md
      - adapting.md
      - rules.md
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
      - reading.md
      - runs.md
      - datasets.md
      - glossary.md
      - changelog.md
  - Method and results:
      - method.md
      - results.md
      - performance.md
      - architecture.md
