//! Redis as it is run in production, and the ways it fails.
