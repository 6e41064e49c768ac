site_name: fastot
site_description: Optimal transport and t-SNE for the CPU

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Compare two items:
      - solvers.md
      - distances.md
      - unbalanced.md
      - tracking.md
      - graphs.md
      - large.md
      - populations.md
      - drift.md
      - gromov.md
      - gradients.md
  - Work with many items:
      - collections.md
      - long-jobs.md
      - batches.md
      - neighbors.md
      - barycenters.md
      - digits.md
      - tsne.md
  - Use with other libraries:
      - estimators.md
      - pot.md
      - numba.md
  - examples.md
  - Reference:
      - api.md
      - guarantees.md
      - convergence.md
      - formats.md
      - performance.md
      - records.md
      - changelog.md
  - Development:
      - architecture.md
      - benchmarks.md
      - packaging.md

hooks: [bench/mkdocs_hook.py]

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
