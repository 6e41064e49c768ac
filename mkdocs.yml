site_name: fastot
site_description: Optimal transport and t-SNE for the CPU

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Guide:
      - solvers.md
      - collections.md
      - neighbors.md
      - large.md
      - family.md
      - tsne.md
      - estimators.md
      - pot.md
      - examples.md
  - Reference:
      - api.md
      - guarantees.md
      - convergence.md
      - performance.md
  - Development:
      - architecture.md
      - benchmarks.md
      - packaging.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # Docstrings describe several parameters at once, or refer to another function's.
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
