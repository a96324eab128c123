site_name: convexreg
site_description: Shrinkage and model selection in linear regression, with a certificate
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
  - Losses: losses.md
  - Several responses and classes: responses.md
  - Declaring your own model: declaring.md
  - The two forms and duality: duality.md
  - The certificate: certificate.md
  - Estimators: estimators.md
  - Signals: signals.md
  - Survival times: survival.md
  - Your data: data.md
  - Formulas: formulas.md
  - Tables and figures: reporting.md
  - Solvers: solvers.md
  - Benchmarking solvers: benchmarking.md
  - Tuning: tuning.md
  - Inference: inference.md
  - Best subset: best-subset.md
  - Simulation: simulation.md
  - Studies:
      - studies.md
      - studies/five_examples.md
      - studies/collinearity.md
      - studies/bias_variance.md
      - studies/asymptotics.md
      - studies/signal_plus_noise.md
      - studies/subset_or_lasso.md
      - studies/interval_coverage.md
  - Storing models: storing.md
  - Scale: scale.md
  - Performance: performance.md
  - Moving from other tools: migrating.md
  - Architecture: architecture.md
  - Reference: reference.md
  - Changelog: changelog.md
