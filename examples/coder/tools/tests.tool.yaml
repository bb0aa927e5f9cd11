name: tests
commands:
  - name: run_tests
    description: Run the repository's tests. It fails if any of them does.
    kind: verify
    repeatable: true
    execute: {type: shell, command: "python3 -B -m unittest 2>&1"}
