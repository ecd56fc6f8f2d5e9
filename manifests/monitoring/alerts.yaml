# Prometheus alerting rules. docs/operations.md says how to load them, and what to do about each.
groups:
  - name: muster
    rules:
      - alert: MusterNoLeader
        expr: absent(muster_leader == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of Muster leads, so none of its pods is being scheduled.
          runbook: docs/operations.md#musternoleader

      - alert: MusterCacheStale
        expr: max by (resource) (muster_cache_age_seconds) > 60
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Muster's watch on {{ $labels.resource }} has not heard from the API server for minutes.
          runbook: docs/operations.md#mustercachestale

      - alert: MusterGangPartlyBound
        expr: max(muster_partly_bound_gangs) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A gang has had members bound and no quorum for five minutes.
          runbook: docs/operations.md#mustergangpartlybound

      - alert: MusterBindsFailing
        expr: sum by (result) (increase(muster_bindings_total{result=~"refused|unknown"}[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Muster's Binding requests keep ending as {{ $labels.result }}.
          runbook: docs/operations.md#musterbindsfailing

      # A busy cluster nearly always holds some room, so holds count only while no gang starts, or when they run out.
      - alert: MusterRoomHeldIdle
        expr: |
          (
            max(muster_held_resources{resource="pods"}) > 0
            unless sum(increase(muster_attempts_total{outcome="bound"}[5m])) > 0
          )
          or sum(increase(muster_attempts_total{outcome="expired"}[30m])) >= 3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Room is being held for gangs that do not start.
          runbook: docs/operations.md#musterroomheldidle

      - alert: MusterGangWaitingTooLong
        expr: max by (queue) (muster_oldest_waiting_gang_age_seconds) > 6 * 3600
        for: 5m
        labels:
          severity: info
        annotations:
          summary: A gang in the queue {{ $labels.queue }} has waited for more than six hours.
          runbook: docs/operations.md#mustergangwaitingtoolong
