domain: app
descriptors:
  - key: send_code
    rate_limit: {requests_per_unit: 3, unit: hour, algorithm: sliding_log}
