domain: blog
descriptors:
  - key: article
    descriptors:
      # A view counts once for each reader in 3 seconds. The page is always served.
      - key: reader
        shadow_mode: true
        rate_limit: {requests_per_unit: 1, unit: second, unit_multiplier: 3, algorithm: sliding_log, charge: admitted}
        tally: {name: reads, by: [article]}
