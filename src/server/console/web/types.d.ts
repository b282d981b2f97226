// The admin API's messages, as far as the console reads them. /api/openapi.json describes them in full.

export type Unit = "second" | "minute" | "hour" | "day" | "week" | "month" | "year";
export type Action = "limit" | "block" | "exempt";

export interface Subject {
  domain: string;
  descriptor: string;
  override?: string;
}

export interface Status {
  version: string;
  now_unix_ms: number;
  healthy: boolean;
  store: string;
  store_up: boolean;
  exceptions_shared: boolean;
  domains: number;
  config_loaded_unix_ms: number | null;
  config_faults: string[];
  config_warnings: string[];
  calls: Record<"admitted" | "refused" | "invalid" | "no_config" | "store_error", number>;
  latency: [bound: number, calls: number][];
}

export interface NewLimit {
  requests_per_unit: number;
  unit: Unit;
  unit_multiplier: number;
  algorithm?: string;
}

export interface Limit extends NewLimit {
  algorithm: string;
  text: string;
}

export interface CountedLimit extends Limit {
  key: string;
}

export interface Counter extends CountedLimit {
  used: number;
  capacity: number;
  remaining: number;
  reset_ms: number;
}

export interface Rule {
  domain: string;
  path: string[];
  ranges: number;
  source: string;
  line: number | null;
  limits: Limit[];
  unlimited: boolean;
  shadow_mode: boolean;
  quota_mode: boolean;
  decisions: Record<string, number>;
}

export interface Sighting extends Subject {
  truncated: boolean;
  count: number;
  last_seen_unix_ms: number;
}

export interface Unmatched extends Sighting {
  reason: string;
}

export interface Exception {
  domain: string;
  descriptor: string;
  action: Action;
  limits?: NewLimit[];
  expires_at?: string;
  note?: string;
}

export interface Step {
  entry: string;
  rule: string;
  matched_by: string;
  source: string;
  line: number | null;
}

export interface Explanation {
  outcome: "limited" | "unlimited" | "blocked" | "unknown_domain" | "no_rule" | "no_limit";
  summary: string;
  steps: Step[];
  limits: CountedLimit[];
  exception: Exception | null;
}

export interface Counters {
  summary: string;
  counters: Counter[];
}

export interface CallAnswer {
  admitted: boolean;
  statuses: { remaining: number | null }[];
  message: string | null;
  retry_after_seconds: number | null;
}

export interface Changed {
  summary: string;
  notices: string[];
}

export interface PageQuery {
  search: string;
  offset: number;
  limit: number;
}

/** Each operation's input and output. */
export interface Operations {
  "GET status": [object, Status];
  "GET rules": [PageQuery, { total: number; rules: Rule[] }];
  "GET subjects": [{ limit: number }, { refused: Sighting[]; busiest: Sighting[]; unmatched: Unmatched[] }];
  "GET explain": [Subject, Explanation];
  "GET counters": [Subject, Counters];
  "DELETE counters": [Subject, { summary: string; reset: number }];
  "POST calls": [{ domain: string; descriptors: string[]; override: string | null }, CallAnswer];
  "GET exceptions": [PageQuery, { total: number; exceptions: Exception[] }];
  "PUT exceptions": [Exception, Changed];
  "DELETE exceptions": [Subject, Changed];
}
