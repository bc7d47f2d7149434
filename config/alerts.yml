# Prometheus alerts for a pool of toolq workers, which is scraped as the job `toolq`. docs/monitoring.md lists the
# metrics. The thresholds are a start: fit them to your calls.
groups:
  - name: toolq
    rules:
      - alert: ToolqWorkerDown
        expr: up{job="toolq"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: ToolqNoWorkerReady
        expr: max(toolq_ready) == 0 or absent(toolq_ready)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready. /health/ready says what each one lacks.

      - alert: ToolqBrokerDown
        expr: toolq_broker_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $labels.broker }}. Its log has the cause."

      - alert: ToolqStoreDown
        expr: toolq_store_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the store, so sessions, cancels and idempotency keys fail."

      - alert: ToolqEngineDown
        expr: toolq_engines{state="down"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach a container engine."

      - alert: ToolqBacklog
        expr: |
          (max by (broker, queue) (toolq_queue_backlog{scope="pool"})
            or sum by (broker, queue) (toolq_queue_backlog{scope="worker"})) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} requests wait in {{ $labels.queue }}. Add workers, or raise `concurrency`."

      - alert: ToolqCallsWait
        expr: histogram_quantile(0.9, sum by (rule, le) (rate(toolq_call_queue_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One call in ten of the rule {{ $labels.rule }} waits over 10 s to start."

      - alert: ToolqInfrastructureErrors
        expr: |
          sum by (rule) (rate(toolq_calls_total{outcome=~"image|sandbox|no_capacity|worker_lost|webhook"}[5m]))
            / sum by (rule) (rate(toolq_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the calls of the rule {{ $labels.rule }} fail through no fault of their own."

      - alert: ToolqContainersFailToStart
        expr: rate(toolq_container_start_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Containers keep failing to start on {{ $labels.instance }}. Its log has the cause."

      - alert: ToolqNewDeadLetters
        expr: max by (broker, queue) (delta(toolq_dead_letters[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has new dead letters. See `toolq dead list`."

      - alert: ToolqReloadFailed
        expr: toolq_last_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on its old policy, and may not start again with the new file."

      - alert: ToolqDescriptorsRunOut
        expr: process_open_fds{job="toolq"} / process_max_fds{job="toolq"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files."
