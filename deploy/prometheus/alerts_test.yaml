rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: near a limit and over it, summed over replicas, but not for a few calls or a shadow rule
    interval: 1m
    input_series:
      - {series: 'weir_decisions_total{job="weir", instance="a", domain="shop", rule="user", outcome="within_limit"}', values: 0+420x20}
      - {series: 'weir_decisions_total{job="weir", instance="b", domain="shop", rule="user", outcome="near_limit"}', values: 0+60x20}
      - {series: 'weir_decisions_total{job="weir", instance="b", domain="shop", rule="user", outcome="over_limit"}', values: 0+120x20}
      - {series: 'weir_decisions_total{job="weir", instance="a", domain="shop", rule="calm", outcome="within_limit"}', values: 0+600x20}
      - {series: 'weir_decisions_total{job="weir", instance="a", domain="shop", rule="calm", outcome="near_limit"}', values: 0+6x20}
      - {series: 'weir_decisions_total{job="weir", instance="a", domain="shop", rule="calm", outcome="over_limit"}', values: 0+6x20}
      - {series: 'weir_decisions_total{job="weir", instance="a", domain="shop", rule="trial", outcome="shadow_over_limit"}', values: 0+60x20}
      - {series: 'weir_decisions_total{job="weir", instance="a", domain="shop", rule="idle", outcome="over_limit"}', values: 9+0x20}
    alert_rule_test:
      - {alertname: WeirNearLimit, eval_time: 9m}
      - alertname: WeirNearLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, job: weir, domain: shop, rule: user}
            exp_annotations: {summary: 10% of requests are near the limit of user in shop.}
      - {alertname: WeirRefusing, eval_time: 4m}
      - alertname: WeirRefusing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: weir, domain: shop, rule: user}
            exp_annotations: {summary: 20% of requests are over the limit of user in shop.}

  - name: an outage of the store fires one alert, and a blip fires none
    interval: 1m
    input_series:
      - {series: 'weir_store_up{job="weir", instance="a"}', values: 1 0 1 0+0x9 1}
      - {series: 'weir_store_up{job="weir", instance="b"}', values: 1+0x13}
      - {series: 'weir_store_failures_total{job="weir", instance="a"}', values: 0+60x13}
      - {series: 'weir_store_late_calls_total{job="weir", instance="a"}', values: 0+0x13}
      - {series: 'weir_calls_total{job="weir", instance="a", result="store_error"}', values: 0+60x13}
    alert_rule_test:
      - {alertname: WeirStoreDown, eval_time: 1m}
      - alertname: WeirStoreDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: weir}
            exp_annotations: {summary: "1 of Weir's replicas cannot reach the store, so on_store_failure decides."}
      - {alertname: WeirStoreFailing, eval_time: 12m}
      - {alertname: WeirStoreDown, eval_time: 13m}

  - name: a store that is up but fails calls
    interval: 1m
    input_series:
      - {series: 'weir_store_up{job="weir", instance="a"}', values: 1+0x10}
      - {series: 'weir_store_failures_total{job="weir", instance="a"}', values: 0+60x10}
      - {series: 'weir_store_late_calls_total{job="weir", instance="a"}', values: 0+0x10}
      - {series: 'weir_calls_total{job="weir", instance="a", result="admitted"}', values: 0+240x10}
    alert_rule_test:
      - alertname: WeirStoreFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: weir}
            exp_annotations: {summary: The store fails 25% of calls.}
      - {alertname: WeirStoreSlow, eval_time: 10m}

  - name: a store that works, but too slowly
    interval: 1m
    input_series:
      - {series: 'weir_store_up{job="weir", instance="a"}', values: 1+0x10}
      - {series: 'weir_store_failures_total{job="weir", instance="a"}', values: 0+60x10}
      - {series: 'weir_store_late_calls_total{job="weir", instance="a"}', values: 0+60x10}
      - {series: 'weir_calls_total{job="weir", instance="a", result="admitted"}', values: 0+240x10}
    alert_rule_test:
      - alertname: WeirStoreSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: weir}
            exp_annotations: {summary: The store is slower than the deadline of 25% of calls.}
      - {alertname: WeirStoreFailing, eval_time: 10m}

  - name: calls that are turned away for long, but not in one burst
    interval: 1m
    input_series:
      - {series: 'weir_shed_calls_total{job="weir", instance="a"}', values: 0 900+0x9 900+600x10}
    alert_rule_test:
      - {alertname: WeirOverloaded, eval_time: 7m}
      - alertname: WeirOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: weir}
            exp_annotations: {summary: "Weir lacks CPU, and turns away 10 calls a second."}

  - name: rejected limits, until they are mended
    interval: 1m
    input_series:
      - {series: 'weir_config_faults{job="weir", instance="a"}', values: 0 2+0x7 0}
    alert_rule_test:
      - {alertname: WeirConfigRejected, eval_time: 3m}
      - alertname: WeirConfigRejected
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: weir}
            exp_annotations: {summary: "The latest limits have faults, so earlier ones are in force. Weir's log names them."}
      - {alertname: WeirConfigRejected, eval_time: 9m}
