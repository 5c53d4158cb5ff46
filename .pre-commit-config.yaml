# The hooks run the tools that `make setup` installs, so they cannot differ from CI's.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(jupyter_slots|provisioner)/
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: ^(jupyter_slots|provisioner)/
        pass_filenames: false
      - id: labextension
        name: eslint, prettier and tsc
        entry: npm --prefix labextension run lint
        language: system
        files: ^labextension/
        pass_filenames: false
