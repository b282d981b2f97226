# What Redis gives a script.
base: lua51
globals:
  redis: { any: true }
  KEYS: { any: true }
  ARGV: { any: true }
  cjson: { any: true }
  cmsgpack: { any: true }
  struct: { any: true }
