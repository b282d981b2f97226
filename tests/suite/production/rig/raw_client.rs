//! One HTTP/2 connection that is never opened again, so that a test sees what happens to it.

use bytes::{BufMut, Bytes};
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message;
use tokio::net::TcpStream;

use crate::support::grpc::{RateLimitResponse, is_admitted, message};

pub struct RawClient(SendRequest<Bytes>);

pub struct RawCall {
    reply: ResponseFuture,
    pub stream: SendStream<Bytes>,
}

impl RawClient {
    pub async fn connect(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (sender, connection) =
            h2::client::Builder::new().initial_connection_window_size(32 << 20).handshake(socket).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub async fn start(&self, call: &str) -> Result<RawCall, h2::Error> {
        self.start_within(call, None).await
    }

    /// The client has no timer of its own, so whatever ends the call is Weir's answer.
    pub async fn start_within(&self, call: &str, timeout: Option<&str>) -> Result<RawCall, h2::Error> {
        let mut head = hyper::Request::post("http://weir/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit")
            .header("content-type", "application/grpc");
        if let Some(timeout) = timeout {
            head = head.header("grpc-timeout", timeout);
        }
        let (reply, mut stream) = self.0.clone().ready().await?.send_request(head.body(()).unwrap(), false)?;
        let (message, mut frame) = (message(call).encode_to_vec(), vec![0]);
        frame.put_u32(message.len() as u32);
        stream.send_data([frame, message].concat().into(), true)?;
        Ok(RawCall { reply, stream })
    }

    pub async fn admits(&self, call: &str) -> Result<bool, h2::Error> {
        self.start(call).await?.admitted().await
    }
}

impl RawCall {
    pub async fn admitted(self) -> Result<bool, h2::Error> {
        let mut body = self.reply.await?.into_body();
        let mut frame = Vec::new();
        while let Some(piece) = body.data().await.transpose()? {
            body.flow_control().release_capacity(piece.len())?;
            frame.extend(piece);
        }
        assert!(!frame.is_empty(), "the call failed");
        Ok(is_admitted(&RateLimitResponse::decode(&frame[5..]).unwrap()))
    }
}
