# Prometheus alerting rules. Each has a runbook in docs/runbooks.md, and tests in alerts.test.yml.
# Fleet-wide gauges are read with max(), because every `fleet serve` reports the whole fleet.
# A link leads to the external label `runbooks` or, without it, to the copy that Prometheus serves with
# --web.user-assets. fleet/service/health/symptoms.py and problems.py have the same thresholds, for `fleet status`.
groups:
  - name: fleet
    rules:
      # A large batch leaves old runs in the backlog for hours, so age alone is no fault.
      - alert: FleetBacklogNotMoving
        expr: |
          max by (queue) (fleet_backlog_oldest_age_seconds{queue!="*cancelled"}) > 300
          unless sum by (queue) (rate(fleet_queue_wait_seconds_count[10m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Queue {{ $labels.queue }} has ready runs, and none has been claimed for 10 minutes."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetbacklognotmoving'

      # A fleet that has been scaled to zero for lack of work is not at fault.
      - alert: FleetNoWorkers
        expr: |
          max by (queue) (fleet_backlog{queue!="*cancelled"}) > 0
          and max by (queue) (fleet_queue_workers) == 0
          or max(fleet_runs_running) > 0 and max(fleet_workers) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "There is work{{ with $labels.queue }} in queue {{ . }}{{ end }}, and no worker to do it."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetnoworkers'

      - alert: FleetFailureRateHigh
        expr: |
          sum(increase(fleet_runs_finished_total{status="failed"}[10m]))
            / sum(increase(fleet_runs_finished_total[10m])) > 0.1
          and sum(increase(fleet_runs_finished_total{status="failed"}[10m])) >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of runs are failing."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetfailureratehigh'

      - alert: FleetProviderPaused
        expr: max by (provider) (fleet_provider_paused) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Provider {{ $labels.provider }} is paused, for a bad key or a lack of credit."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetproviderpaused'

      - alert: FleetRouteDown
        expr: max(fleet_routes_down) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A model answers no call. fleet status says which.
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetroutedown'

      - alert: FleetProviderThrottled
        expr: |
          sum by (provider) (rate(fleet_model_calls_total{outcome=~"throttled|overloaded"}[5m]))
            / sum by (provider) (rate(fleet_model_calls_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Provider {{ $labels.provider }} turns away {{ $value | humanizePercentage }} of calls."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetproviderthrottled'

      - alert: FleetProviderBatchLate
        expr: max(fleet_provider_batches_late) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} provider batches have not ended after 20 of their 24 hours."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetproviderbatchlate'

      - alert: FleetBudgetNearlySpent
        expr: max by (tenant) (fleet_tenant_budget_used_ratio) >= 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Tenant {{ $labels.tenant }} has used {{ $value | humanizePercentage }} of its budget."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetbudgetnearlyspent'

      - alert: FleetRunsWaitingForPerson
        expr: max(fleet_runs_needing_person) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs wait for a decision, a top-up or a resume."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetrunswaitingforperson'

      - alert: FleetRedisMemoryHigh
        expr: max(fleet_redis_memory_used_bytes / (fleet_redis_memory_max_bytes > 0)) > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis uses {{ $value | humanizePercentage }} of its maxmemory. New work is refused at 80%."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetredismemoryhigh'

      # Long runs are no fault, so a step that succeeds counts as well as a run that ends.
      - alert: FleetNothingFinishing
        expr: |
          sum(max by (queue, reason) (
            fleet_runs_running or fleet_backlog or fleet_backlog_blocked{reason="waiting_provider"}
            or fleet_runs_waiting{reason="waiting_provider"}
          )) > 0
          unless sum(increase(fleet_runs_finished_total[5m])) > 0
          unless sum(increase(fleet_model_calls_total{outcome=~"ok|truncated|refused"}[5m])) > 0
          unless sum(increase(fleet_tool_calls_total{outcome="ok"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: There is work, and for over 10 minutes no run has ended and no step has succeeded.
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetnothingfinishing'

      - alert: FleetWorkerLost
        expr: max by (worker) (fleet_worker_lost) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.worker }} fell silent without signing off."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetworkerlost'

      - alert: FleetWorkerStuck
        expr: max by (worker) (fleet_worker_stuck) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.worker }} holds its runs, and its event loop is blocked."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetworkerstuck'

      - alert: FleetStepTooOld
        expr: max(fleet_oldest_step_age_seconds) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A step has been going on for over 15 minutes. fleet status names its run.
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetsteptooold'

      - alert: FleetModelCallsFailing
        expr: |
          sum by (provider, model) (increase(fleet_model_calls_total{outcome!~"ok|truncated|refused"}[10m]))
            / sum by (provider, model) (increase(fleet_model_calls_total[10m])) > 0.2
          and sum by (provider, model) (increase(fleet_model_calls_total{outcome!~"ok|truncated|refused"}[10m])) >= 5
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.provider }}/{{ $labels.model }} fail."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetmodelcallsfailing'

      - alert: FleetToolFailing
        expr: |
          sum by (tool) (increase(fleet_tool_calls_total{outcome=~"error|interrupted"}[10m]))
            / sum by (tool) (increase(fleet_tool_calls_total{outcome=~"ok|error|interrupted"}[10m])) > 0.1
          and sum by (tool) (increase(fleet_tool_calls_total{outcome=~"error|interrupted"}[10m])) >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tool {{ $labels.tool }} fails {{ $value | humanizePercentage }} of its calls."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleettoolfailing'

      - alert: FleetCostPerRunUp
        expr: |
          (
            sum by (kind, name) (increase(fleet_run_cost_usd_sum[10m]))
              / (sum by (kind, name) (increase(fleet_run_cost_usd_count[10m])) >= 20)
          ) / (
            (sum by (kind, name) (increase(fleet_run_cost_usd_sum[1d] offset 10m)) > 0)
              / (sum by (kind, name) (increase(fleet_run_cost_usd_count[1d] offset 10m)) >= 20)
          ) > 2
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: 'A run of {{ $labels.kind }} {{ $labels.name }} costs {{ printf "%.1f" $value }} times what it did.'
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetcostperrunup'

      # Against the busiest hour and not the mean, so that a daily batch is no surprise. A new fleet has no past.
      - alert: FleetSpendRateUp
        expr: |
          sum(increase(fleet_cost_usd_total[1h])) > 10
          > 3 * max_over_time(sum(increase(fleet_cost_usd_total[1h]))[1d:10m] offset 1h)
          and sum(increase(fleet_cost_usd_total[1d] offset 2h)) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'The last hour cost ${{ printf "%.0f" $value }}, over 3 times any hour of the day before.'
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetspendrateup'

      - alert: FleetDecisionsLate
        expr: max(fleet_decisions_late) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} calls have waited a tenth of their time for a decision."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetdecisionslate'

      - alert: FleetSubmissionsRefused
        expr: sum by (reason) (increase(fleet_submissions_refused_total[10m])) >= 10
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The HTTP API is refusing submissions as {{ $labels.reason }}."
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetsubmissionsrefused'

      - alert: FleetHistoryBehind
        expr: (max(fleet_history_failing) == 1 or max(fleet_history_lag_seconds) > 60) and max(fleet_workers) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Finished runs are not moving to history, so Redis is filling.
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleethistorybehind'

      # Without the gauges, most of the rules above are silent.
      - alert: FleetGaugesMissing
        expr: absent(max(fleet_redis_up) == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Either `fleet serve` is not being scraped, or it cannot reach Redis.
          runbook_url: '{{ or $externalLabels.runbooks (print $externalURL "/user/runbooks.md") }}#fleetgaugesmissing'
