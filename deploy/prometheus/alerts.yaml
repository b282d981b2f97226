# Alerts on Weir's own metrics. `promtool test rules alerts_test.yaml` tests them.
groups:
  - name: weir
    rules:
      - alert: WeirNearLimit
        expr: |
          sum by (job, domain, rule) (rate(weir_decisions_total{outcome="near_limit"}[5m]))
            / sum by (job, domain, rule) (rate(weir_decisions_total[5m])) > 0.05
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are near the limit of {{ $labels.rule }} in {{ $labels.domain }}."

      - alert: WeirRefusing
        expr: |
          sum by (job, domain, rule) (rate(weir_decisions_total{outcome="over_limit"}[5m]))
            / sum by (job, domain, rule) (rate(weir_decisions_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are over the limit of {{ $labels.rule }} in {{ $labels.domain }}."

      - alert: WeirStoreDown
        expr: count by (job) (weir_store_up == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of Weir's replicas cannot reach the store, so on_store_failure decides."

      # A Redis that is full or read-only is up, but counts nothing.
      - alert: WeirStoreFailing
        expr: |
          sum by (job) (rate(weir_store_failures_total[5m]) - rate(weir_store_late_calls_total[5m]))
            / sum by (job) (rate(weir_calls_total[5m])) > 0.01
            unless on (job) weir_store_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store fails {{ $value | humanizePercentage }} of calls."

      - alert: WeirStoreSlow
        expr: sum by (job) (rate(weir_store_late_calls_total[5m])) / sum by (job) (rate(weir_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store is slower than the deadline of {{ $value | humanizePercentage }} of calls."

      - alert: WeirOverloaded
        expr: sum by (job) (rate(weir_shed_calls_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Weir lacks CPU, and turns away {{ $value | humanize }} calls a second."

      - alert: WeirConfigRejected
        expr: max by (job) (weir_config_faults) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The latest limits have faults, so earlier ones are in force. Weir's log names them."
