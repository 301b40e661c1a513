site_name: pytest-vf
theme: readthedocs
extra_css: [reference/api.css]
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            filters: ["!^_", "!^model_(config|post_init)$"]
            heading_level: 2
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
nav:
  - Home: index.md
  - quickstart.md
  - concepts.md
  - How-to guides:
      - how-to/eval-tests.md
      - how-to/services.md
      - how-to/pull-requests.md
      - how-to/cache.md
      - how-to/writing-evals.md
      - how-to/tools.md
      - how-to/conversations.md
      - how-to/checks.md
      - how-to/judges.md
      - how-to/running.md
      - how-to/baselines.md
      - how-to/resume.md
      - how-to/replay.md
      - how-to/report.md
      - how-to/exports.md
      - how-to/history.md
      - how-to/agents.md
      - how-to/remote-sandboxes.md
      - how-to/benchmarks.md
      - how-to/swebench.md
      - how-to/frameworks.md
      - how-to/harbor.md
      - how-to/formats.md
      - how-to/migrating.md
      - how-to/training.md
      - how-to/serve.md
      - how-to/optimize.md
      - how-to/extending.md
  - Reference:
      - reference/settings.md
      - reference/python.md
      - reference/api.md
      - reference/gates.md
      - reference/cli.md
      - reference/providers.md
      - reference/harnesses.md
      - reference/runtimes.md
      - reference/records.md
      - reference/limits.md
  - Explanation:
      - explanation/statistics.md
      - explanation/model-calls.md
      - explanation/reliability.md
      - explanation/performance.md
      - explanation/architecture.md
  - troubleshooting.md
