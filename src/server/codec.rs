//! Protobuf for the rate-limit service, with the limits on a call checked before it takes up memory.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use crate::model::request::{check_descriptor_count, check_entry_count};
use crate::server::proto::RateLimitRequest;

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// An empty descriptor is 2 bytes on the wire and 70 in memory, so longer messages are counted first.
const HARMLESS_BYTES: usize = 8 << 10;

/// tonic's default would allocate 8 KiB twice for each call.
fn buffers() -> BufferSettings {
    BufferSettings::new(256, 32 << 10)
}

/// `build.rs` names this type, which the generated code gives both messages.
#[derive(Default)]
pub struct Codec<Reply, Request>(PhantomData<(Reply, Request)>);

impl<Reply: Message + 'static> tonic::codec::Codec for Codec<Reply, RateLimitRequest> {
    type Encode = Reply;
    type Decode = RateLimitRequest;
    type Encoder = ProstEncoder<Reply>;
    type Decoder = RequestDecoder;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        RequestDecoder
    }
}

pub struct RequestDecoder;

impl Decoder for RequestDecoder {
    type Item = RateLimitRequest;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> Result<Option<RateLimitRequest>, Status> {
        decode_request(source.copy_to_bytes(source.remaining())).map(Some)
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffers()
    }
}

/// A list of `()` counts its items and stores nothing.
#[derive(Message)]
struct DescriptorCount {
    #[prost(message, repeated, tag = 2)]
    descriptors: Vec<()>,
}

#[derive(Message)]
struct EntryCounts {
    #[prost(message, repeated, tag = 2)]
    descriptors: Vec<EntryCount>,
}

#[derive(Message)]
struct EntryCount {
    #[prost(message, repeated, tag = 1)]
    entries: Vec<()>,
}

/// Each descriptor of the list overwrites the last, but for the fields that it lacks. So no list is built.
#[derive(Message)]
struct Costs {
    #[prost(message, optional, tag = 2)]
    descriptors: Option<DescriptorCost>,
    #[prost(uint32, tag = 3)]
    hits_addend: u32,
}

#[derive(Message)]
struct DescriptorCost {
    #[prost(message, optional, tag = 3)]
    hits_addend: Option<u64>,
    #[prost(bool, tag = 4)]
    is_negative_hits: bool,
}

/// Whether it may report work already done, or give some back. This is much quicker than decoding it.
pub fn names_a_cost(message: &[u8]) -> bool {
    let is_own = |cost: DescriptorCost| cost.is_negative_hits || cost.hits_addend.is_some_and(|units| units > 0);
    Costs::decode(message).is_ok_and(|costs| costs.hits_addend > 1 || costs.descriptors.is_some_and(is_own))
}

pub fn decode_request(message: Bytes) -> Result<RateLimitRequest, Status> {
    let malformed = |error: prost::DecodeError| Status::invalid_argument(error.to_string());
    if message.len() > HARMLESS_BYTES {
        check_descriptor_count(DescriptorCount::decode(&message[..]).map_err(malformed)?.descriptors.len())?;
        for descriptor in EntryCounts::decode(&message[..]).map_err(malformed)?.descriptors {
            check_entry_count(descriptor.entries.len())?;
        }
    }
    RateLimitRequest::decode(message).map_err(malformed)
}
