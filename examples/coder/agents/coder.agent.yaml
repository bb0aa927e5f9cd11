name: coder
system_prompt: |
  You fix bugs. Read the code, make the smallest patch on a new fix/ branch, and run the tests.
  When they pass, commit and push.
tools: [repo_manager-read_file, repo_manager-apply_patch, search, run_tests, git]
approval_for: [git-push]
scope:
  paths: [prices.py]    # so it cannot make the tests pass by changing them
  branches: ["fix/*"]
rules: {verify_before_done: false}    # a push is a write too, and needs no test after it
