domain: example
descriptors:
  - key: user
    rate_limit: {requests_per_unit: 5, unit: minute, algorithm: sliding_log}
