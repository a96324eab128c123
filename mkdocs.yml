site_name: convexreg
site_description: Penalized and constrained regression, declared in CVXPY, solved at native speed and certified
theme:
  name: material
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            filters: ["!^_"]
            docstring_options:
              warnings: false
nav:
  - Getting started: index.md
  - Moving from other tools: migrating.md
  - Models:
      - Estimators: estimators.md
      - Losses: losses.md
      - Declaring your own model: declaring.md
      - Best subset: best-subset.md
      - Several responses and classes: responses.md
      - Survival times: survival.md
      - Signals: signals.md
  - Data:
      - Your data: data.md
      - Formulas: formulas.md
      - Scale: scale.md
  - Results:
      - Tuning: tuning.md
      - Inference: inference.md
      - Tables and figures: reporting.md
      - Storing models: storing.md
  - Solving:
      - The two forms and duality: duality.md
      - The certificate: certificate.md
      - Solvers: solvers.md
      - Performance: performance.md
      - Benchmarking: benchmarking.md
  - Studies:
      - Simulation: simulation.md
      - Ready-made studies: studies.md
      - studies/five_examples.md
      - studies/collinearity.md
      - studies/bias_variance.md
      - studies/asymptotics.md
      - studies/signal_plus_noise.md
      - studies/subset_or_lasso.md
      - studies/interval_coverage.md
  - Reference: reference.md
  - Architecture: architecture.md
  - Changelog: changelog.md
