//! Weir in envoyproxy/ratelimit's place: its deployments, reloading, xDS and TLS.
