//! Limits for applications: tallies, guarded functions, and Memcached.

mod guards;
mod memcached;
mod tallies;
