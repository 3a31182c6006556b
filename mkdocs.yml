site_name: ConnectionMind
site_description: Recommendations that show their reasons
strict: true
use_directory_urls: false  # so that the built pages can be read from disk
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host
validation:
  omitted_files: warn
  anchors: warn
extra_css:
  - tables.css
hooks:
  - scripts/docs_hooks.py
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - method.md
  - Jobs:
      - your-data.md
      - training.md
      - explanations.md
      - catalogue.md
      - pages.md
      - exploring.md
      - assistants.md
      - context.md
      - plans.md
      - serving.md
      - changes.md
      - deployment.md
      - evaluation.md
      - language-models.md
      - extending.md
  - Measurements:
      - benchmarks.md
      - stage-benchmarks.md
      - scale.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/settings.md
      - reference/http.md
      - reference/files.md
      - reference/answers.md
      - reference/privacy.md
      - reference/walk.md
      - reference/graph-model.md
      - reference/training.md
      - reference/context.md
      - reference/planner.md
      - reference/model-folder.md
  - architecture.md
