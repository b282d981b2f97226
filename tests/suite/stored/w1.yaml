domain: d
descriptors:
  - {key: fixed, rate_limit: {requests_per_unit: 100, unit: hour}}
  - {key: monthly, rate_limit: {requests_per_unit: 100, unit: month, timezone: Asia/Shanghai}}
  - {key: window, rate_limit: {requests_per_unit: 100, unit: hour, algorithm: sliding_window}}
  - {key: log, rate_limit: {requests_per_unit: 100, unit: hour, algorithm: sliding_log}}
  - {key: token, rate_limit: {requests_per_unit: 100, unit: day, algorithm: token_bucket}}
  - {key: leaky, rate_limit: {requests_per_unit: 100, unit: hour, algorithm: leaky_bucket, max_delay: 1h}}
  - {key: subnet, group_by_prefix: {v4: 24}, rate_limit: {requests_per_unit: 100, unit: hour}}
  - {key: path, value: /api/*, share_threshold: true, rate_limit: {requests_per_unit: 100, unit: hour}}
  - {key: billed, tally: {name: usage, by: [billed]}, rate_limit: {requests_per_unit: 100, unit: hour}}
