site_name: isobatch
site_dir: build/site
use_directory_urls: false
hooks: [docs/site.py]
exclude_docs: site.py

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [bindings]
          options:
            allow_inspection: false
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - install.md
  - tutorial.md
  - Training:
      - loaders.md
      - transforms.md
      - batches.md
      - static-models.md
      - gpu.md
      - distributed.md
  - Other data:
      - sampling.md
      - tables.md
      - atoms.md
      - frameworks.md
  - Tools:
      - operators.md
      - ipu.md
      - command-line.md
      - examples/README.md
  - Look up:
      - reference.md
      - pyg-layers.md
      - differences.md
      - limits.md
      - benchmarks.md
      - table-format.md
  - C++ and development:
      - cpp.md
      - device.md
      - architecture.md
      - CONTRIBUTING.md
