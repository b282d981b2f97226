domain: demo
descriptors:
  # Each user gets 20 requests a minute, and 200 in ten minutes.
  - key: user
    message: |
      Too many requests. Try again in a minute.
    rate_limits:
      - {requests_per_unit: 20, unit: minute}
      - {requests_per_unit: 200, unit: minute, unit_multiplier: 10}

  # Each address gets 100 a minute, whoever it claims to be.
  - key: remote_address
    rate_limit: {requests_per_unit: 100, unit: minute}
