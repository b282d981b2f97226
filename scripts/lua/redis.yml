# What Redis gives a script, and the accessors that script.rs generates.
base: lua51
globals:
  redis: { any: true }
  KEYS: { any: true }
  ARGV: { any: true }
  cjson: { any: true }
  cmsgpack: { any: true }
  struct: { any: true }
  get: { any: true }
  set: { any: true }
  set_new: { any: true }
  increment: { any: true }
  expire: { any: true }
  delete: { any: true }
  log_at: { any: true }
  log_since: { any: true }
  log_count_until: { any: true }
  log_add: { any: true }
  log_remove: { any: true }
  log_remove_through: { any: true }
  log_remove_between: { any: true }
  total_get: { any: true }
  total_set: { any: true }
  total_count: { any: true }
  mark_changed: { any: true }
