agents:
  coder:
    - tool_calls: [{name: run_tests}]
    - tool_calls: [{name: repo_manager-read_file, arguments: {path: prices.py}}]
    - tool_calls:
        - {name: git-checkout, arguments: {branch: fix/discount, create: true}}
        - name: repo_manager-apply_patch
          arguments:
            path: prices.py
            patch: |
              @@ -1,2 +1,2 @@
               def discounted(cents, percent):
              -    return cents * percent // 100
              +    return cents - cents * percent // 100
    - tool_calls: [{name: run_tests}]
    - tool_calls: [{name: git-commit, arguments: {message: Take the discount off the price}}]
    - tool_calls: [{name: git-push, arguments: {set_upstream: true}}]
    - text: "Fixed on fix/discount: {{last_result}}"
