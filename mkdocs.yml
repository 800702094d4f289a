site_name: kcl
site_description: Continual learning for Keras 3 and TensorFlow
strict: true
use_directory_urls: false  # so that the site also opens from a folder
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            filters: ["!^_"]

nav:
  - index.md
  - Tutorials:
      - tutorials/compare-methods.md
      - tutorials/write-a-method.md
      - tutorials/grow-a-network.md
      - tutorials/add-classes.md
  - Research:
      - experiments.md
      - python.md
      - streams.md
      - scores.md
      - comparing.md
      - extending.md
      - scaling.md
  - Production:
      - production.md
      - corrections.md
      - review.md
      - serving.md
      - exports.md
      - learner-options.md
      - data.md
  - Methods:
      - choosing.md
      - methods/ccl-fp.md
      - methods/napa-vq.md
      - methods/closed-form.md
      - methods/baselines.md
  - Measurements:
      - results.md
      - production-results.md
      - reproducing.md
      - performance.md
  - Reference:
      - api.md
      - flags.md
      - architecture.md
