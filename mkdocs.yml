site_name: xpfit
theme:
  name: material
  font: false
  features: [content.code.copy]
nav:
  - Quick start: index.md
  - Tutorial: tutorial.md
  - Around a fit: analysis.md
  - Command line: cli.md
  - Large data: large-data.md
  - Backends: backends.md
  - Method: method.md
  - Performance: performance.md
  - API reference: reference.md
  - Architecture: architecture.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
