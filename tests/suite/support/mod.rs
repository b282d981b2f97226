//! Real servers on free loopback ports, and clients for them.

pub mod calls;
pub mod certificates;
pub mod envoy;
pub mod grpc;
pub mod http;
pub mod process;
pub mod redis;
pub mod replica;
pub mod weir;
