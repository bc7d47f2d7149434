# For `promtool test rules`: a pool that is well sets off no alert, and one that is not sets off each.
rule_files: [../../config/alerts.yml]
tests:
  - name: well
    interval: 1m
    input_series:
      - {series: 'up{job="toolq",instance="a"}', values: 1x30}
      - {series: 'toolq_ready{instance="a"}', values: 1x30}
      - {series: 'toolq_ready{instance="b"}', values: 0x30}
      - {series: 'toolq_broker_up{instance="a"}', values: 1x29 0}
      - {series: 'toolq_store_up{instance="a"}', values: 1x30}
      - {series: 'toolq_engines{instance="a",state="up"}', values: 1x30}
      - {series: 'toolq_engines{instance="a",state="down"}', values: 0x30}
      - {series: 'toolq_queue_backlog{instance="a",queue="q",scope="pool"}', values: 600x30}
      - {series: 'toolq_queue_backlog{instance="b",queue="q",scope="pool"}', values: 600x30}
      - {series: 'toolq_call_queue_seconds_bucket{rule="r",le="10"}', values: 0+95x30}
      - {series: 'toolq_call_queue_seconds_bucket{rule="r",le="30"}', values: 0+100x30}
      - {series: 'toolq_call_queue_seconds_bucket{rule="r",le="+Inf"}', values: 0+100x30}
      - {series: 'toolq_calls_total{rule="r",outcome="exit"}', values: 0+100x30}
      - {series: 'toolq_calls_total{rule="r",outcome="sandbox"}', values: 0+1x30}
      - {series: 'toolq_container_start_failures_total{instance="a"}', values: 0x26 1x3}
      - {series: 'toolq_dead_letters{instance="a",queue="q"}', values: 7x30}
      - {series: 'toolq_last_reload_failed{instance="a"}', values: 0x30}
      - {series: 'process_open_fds{job="toolq",instance="a"}', values: 100x30}
      - {series: 'process_max_fds{job="toolq",instance="a"}', values: 1024x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}

  - name: unwell
    interval: 1m
    input_series:
      - {series: 'up{job="toolq",instance="c"}', values: 0x30}
      - {series: 'toolq_ready{instance="a"}', values: 0x30}
      - {series: 'toolq_broker_up{instance="a"}', values: 0x30}
      - {series: 'toolq_store_up{instance="a"}', values: 0x30}
      - {series: 'toolq_engines{instance="a",state="down"}', values: 1x30}
      - {series: 'toolq_queue_backlog{instance="a",queue="q",scope="worker"}', values: 600x30}
      - {series: 'toolq_queue_backlog{instance="b",queue="q",scope="worker"}', values: 600x30}
      - {series: 'toolq_call_queue_seconds_bucket{rule="r",le="10"}', values: 0+50x30}
      - {series: 'toolq_call_queue_seconds_bucket{rule="r",le="30"}', values: 0+100x30}
      - {series: 'toolq_call_queue_seconds_bucket{rule="r",le="+Inf"}', values: 0+100x30}
      - {series: 'toolq_calls_total{rule="r",outcome="success"}', values: 0+100x30}
      - {series: 'toolq_calls_total{rule="r",outcome="image"}', values: 0+10x30}
      - {series: 'toolq_container_start_failures_total{instance="a"}', values: 0+1x30}
      - {series: 'toolq_dead_letters{instance="a",queue="q"}', values: 7x20 8x9}
      - {series: 'toolq_last_reload_failed{instance="a"}', values: 1x30}
      - {series: 'process_open_fds{job="toolq",instance="a"}', values: 1000x30}
      - {series: 'process_max_fds{job="toolq",instance="a"}', values: 1024x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ToolqWorkerDown"}', value: 1}
          - {labels: '{alertname="ToolqNoWorkerReady"}', value: 1}
          - {labels: '{alertname="ToolqBrokerDown"}', value: 1}
          - {labels: '{alertname="ToolqStoreDown"}', value: 1}
          - {labels: '{alertname="ToolqEngineDown"}', value: 1}
          - {labels: '{alertname="ToolqBacklog"}', value: 1}
          - {labels: '{alertname="ToolqCallsWait"}', value: 1}
          - {labels: '{alertname="ToolqInfrastructureErrors"}', value: 1}
          - {labels: '{alertname="ToolqContainersFailToStart"}', value: 1}
          - {labels: '{alertname="ToolqNewDeadLetters"}', value: 1}
          - {labels: '{alertname="ToolqReloadFailed"}', value: 1}
          - {labels: '{alertname="ToolqDescriptorsRunOut"}', value: 1}

  - name: gone
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ToolqNoWorkerReady"}', value: 1}
