# For `promtool test rules`.
rule_files: [../../../manifests/monitoring/alerts.yaml]
tests:
  - name: a busy cluster with a failover, one refusal and one expiry raises nothing
    interval: 1m
    input_series:
      - {series: 'muster_leader{instance="a"}', values: 1x10 0x49}
      - {series: 'muster_leader{instance="b"}', values: 0x11 1x48}
      - {series: 'muster_cache_age_seconds{resource="pods"}', values: 15x20 70 15x38}
      - {series: muster_partly_bound_gangs, values: 0x10 1x2 0x46}
      - {series: 'muster_bindings_total{result="refused"}', values: 0x10 1x49}
      - {series: 'muster_held_resources{resource="pods"}', values: 8x60}
      - {series: 'muster_attempts_total{outcome="bound"}', values: 0+1x60}
      - {series: 'muster_attempts_total{outcome="expired"}', values: 0x10 1x49}
      - {series: 'muster_oldest_waiting_gang_age_seconds{queue="default"}', values: 0+60x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: muster_leader, values: 0x30}
      - {series: 'muster_cache_age_seconds{resource="pods"}', values: 0+60x30}
      - {series: muster_partly_bound_gangs, values: 1x30}
      - {series: 'muster_bindings_total{result="refused"}', values: 0+1x30}
      - {series: 'muster_held_resources{resource="pods"}', values: 8x30}
      - {series: 'muster_attempts_total{outcome="bound"}', values: 5x30}
      - {series: 'muster_oldest_waiting_gang_age_seconds{queue="vision"}', values: 21000+60x30}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MusterNoLeader"}', value: 1}
          - {labels: '{alertname="MusterCacheStale", resource="pods"}', value: 1}
          - {labels: '{alertname="MusterGangPartlyBound"}', value: 1}
          - {labels: '{alertname="MusterBindsFailing", result="refused"}', value: 1}
          - {labels: '{alertname="MusterRoomHeldIdle"}', value: 1}
          - {labels: '{alertname="MusterGangWaitingTooLong", queue="vision"}', value: 1}

  - name: holds that keep running out are noticed although other gangs start
    interval: 1m
    input_series:
      - {series: muster_leader, values: 1x30}
      - {series: 'muster_attempts_total{outcome="bound"}', values: 0+1x30}
      - {series: 'muster_attempts_total{outcome="expired"}', values: 0+0.5x30}
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MusterRoomHeldIdle"}', value: 1}
