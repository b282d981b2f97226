# Limits for the descriptors of envoyfilter.yaml, as values for the Helm chart.
limits:
  ingress.yaml: |
    domain: ingress
    descriptors:
      - key: user
        rate_limit: {requests_per_unit: 5, unit: minute, algorithm: sliding_log}
      - key: remote_address
        group_by_prefix: {v6: 64}
        rate_limit: {requests_per_unit: 600, unit: minute}
