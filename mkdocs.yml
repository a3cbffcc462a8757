site_name: swactor-trio
site_description: A fast, fully typed actor runtime for Trio
site_dir: build/site
use_directory_urls: false # So that the site also works when it is opened from the disk.
strict: true
exclude_docs: |
  /site_hooks.py
  __pycache__/
hooks: [docs/site_hooks.py]
not_in_nav: /source/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "^__init__$"]
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - flows.md
      - waiting.md
      - finding.md
      - failure.md
      - shutdown.md
      - backpressure.md
      - patterns.md
      - web.md
      - networking.md
      - messages.md
      - clusters.md
      - processes.md
      - durable.md
      - testing.md
      - observing.md
      - tracing.md
      - transports.md
      - engines.md
      - migrating.md
  - Explanation:
      - scheduling.md
      - guarantees.md
      - performance.md
      - architecture.md
  - Reference:
      - reference.md
      - glossary.md
      - protocol.md
      - encoding.md
      - stored-format.md
      - changelog.md
      - contributing.md
