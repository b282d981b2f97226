//! Reads the whole body of a request, within a size, a time and the peer's share of memory.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use hyper::StatusCode;
use hyper::http::request::Parts;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::codec::MAX_MESSAGE_BYTES;
use super::peers::{Charge, Peer};

pub const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);

/// A larger body counts against its peer until it is answered, since a leaky bucket or a slow store may keep it.
/// Smaller ones must not: anybody who sends Envoy long headers could then use up that Envoy's share.
const MAX_ORDINARY_BYTES: usize = 256 << 10;

/// A waiting request's task, timer and stream.
const REQUEST_OVERHEAD: usize = 4 << 10;
/// A header's place in its map.
const HEADER_OVERHEAD: usize = 128;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum UploadError {
    #[error("a message may be at most {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("the request was not finished in time")]
    TooSlow,
    #[error("this connection has too much that is unfinished or unread")]
    NoRoom,
    #[error("the request was broken off")]
    Broken,
}

struct LargeBody {
    bytes: Vec<u8>,
    _charge: Charge,
}

impl AsRef<[u8]> for LargeBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Charges the peer for a request that has to be waited for, less its body.
pub fn charge_for_head(peer: &Arc<Peer>, head: &Parts) -> Result<Charge, UploadError> {
    let headers = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD);
    let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    let mut charge = Charge::new(peer);
    charge.add(REQUEST_OVERHEAD + target + headers.sum::<usize>()).map_err(|_| UploadError::NoRoom)?;
    Ok(charge)
}

pub async fn read_whole<E>(
    peer: &Arc<Peer>,
    head: &Parts,
    frames: impl Stream<Item = Result<Bytes, E>>,
    max_bytes: usize,
) -> Result<Bytes, UploadError> {
    let mut charge = charge_for_head(peer, head)?;
    let read = async {
        let mut frames = pin!(frames);
        // A copy, because even a frame of one byte keeps a whole read buffer alive.
        let mut whole = Vec::new();
        while let Some(frame) = frames.next().await.map(|frame| frame.map_err(|_| UploadError::Broken)) {
            let frame = frame?;
            if whole.len() + frame.len() > max_bytes {
                return Err(UploadError::TooLarge);
            }
            charge.add(frame.len()).map_err(|_| UploadError::NoRoom)?;
            whole.extend_from_slice(&frame);
        }
        Ok(whole)
    };
    let bytes = timeout(UPLOAD_TIMEOUT, read).await.map_err(|_| UploadError::TooSlow)??;
    if bytes.len() <= MAX_ORDINARY_BYTES {
        return Ok(bytes.into());
    }
    Ok(Bytes::from_owner(LargeBody { bytes, _charge: charge }))
}

impl From<UploadError> for Status {
    fn from(error: UploadError) -> Self {
        let code = match error {
            UploadError::TooLarge => Code::InvalidArgument,
            UploadError::TooSlow => Code::DeadlineExceeded,
            UploadError::NoRoom => Code::ResourceExhausted,
            UploadError::Broken => Code::Cancelled,
        };
        Self::new(code, error.to_string())
    }
}

impl From<UploadError> for StatusCode {
    fn from(error: UploadError) -> Self {
        match error {
            UploadError::TooLarge => Self::PAYLOAD_TOO_LARGE,
            UploadError::TooSlow => Self::REQUEST_TIMEOUT,
            UploadError::NoRoom => Self::SERVICE_UNAVAILABLE,
            UploadError::Broken => Self::BAD_REQUEST,
        }
    }
}
