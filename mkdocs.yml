# The configuration of the manual, which `zensical build` reads.
site_name: proxymix
site_description: Gaussian mixtures, evidence and weighted draws for densities that you cannot sample
use_directory_urls: false  # so that site/ also works from a disk
exclude_docs: "*.py"

nav:
  - Getting started: index.md
  - Coming from R: coming-from-r.md
  - Coming from nautilus, dynesty or scikit-learn: coming-from-python.md
  - Densities and evidence:
      - Targets: targets.md
      - Fitting: fitting.md
      - Diagnostics: diagnostics.md
      - Evidence and comparison: evidence.md
      - Counting sources: counting-sources.md
      - MCMC draws: chains.md
      - PyMC, NumPyro, Stan, bilby and Cobaya: models.md
      - Pools and checkpoints: clusters.md
  - Other sources:
      - Samples: samples.md
      - scikit-learn: scikit-learn.md
      - Characteristic functions: characteristic-functions.md
  - Using a mixture:
      - Mixtures: mixtures.md
      - Calculus: calculus.md
      - Filtering: filtering.md
      - Optima: optima.md
      - Imputation: imputation.md
      - Causal inference: causal.md
  - Showing and sharing:
      - Reports and the tutorial: report.md
      - Plots: plots.md
      - Export: export.md
      - The shell: shell.md
  - Inside:
      - Method: method.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
  - API reference: reference.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  font: false
  features: [navigation.sections, navigation.footer, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [mkdocs_fences.py]
            filters:
              - "!^_"
              # Methods that only the package's own layers call
              - "!^(to_latent_normal|from_components|from_draws|from_log_weights|map_to_outputs|parse_univariate)$"
              - "!^(gate|has_full_noise|keeps_density|log_chances_seen|shift)$"
            docstring_section_style: list
            heading_level: 3
            members_order: [__all__, source]
            merge_init_into_class: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_root_toc_entry: false
            show_source: false
