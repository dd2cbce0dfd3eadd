site_name: pilotq
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
plugins:
  - search
exclude_docs: |
  /generate.py
  __pycache__/
markdown_extensions: [attr_list, pymdownx.superfences, tables]
validation: { omitted_files: warn, anchors: warn }
nav:
  - Start here: index.md
  - Guides:
      - guides/campaigns.md
      - guides/steering.md
      - guides/reruns.md
      - guides/results.md
      - guides/sweeps.md
      - guides/resources.md
      - guides/software.md
      - guides/blocks.md
      - guides/several-sites.md
      - guides/watching.md
      - guides/inside.md
      - guides/python.md
      - guides/training.md
      - guides/amqp.md
      - guides/workflow-tools.md
      - guides/snakemake.md
      - guides/servers.md
      - guides/strict-centres.md
      - guides/backups.md
      - guides/lab-service.md
      - guides/from-job-arrays.md
      - guides/from-gnu-parallel.md
      - guides/from-coasters.md
      - troubleshooting.md
  - Reference:
      - reference/glossary.md
      - reference/commands.md
      - reference/jobs.md
      - reference/environment.md
      - reference/settings.md
      - reference/batch-systems.md
      - reference/python.md
      - reference/formats.md
      - reference/limits.md
      - reference/guarantees.md
      - reference/performance.md
      - reference/node-hours.md
  - About:
      - architecture.md
      - comparison.md
      - contributing.md
