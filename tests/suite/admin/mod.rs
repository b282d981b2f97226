//! The admin API, through the real binary.
