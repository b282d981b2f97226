//! One HTTP/1 request on a connection of its own.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Request};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} in {:?}", self.headers)).to_str().unwrap()
    }
}

pub async fn get(port: u16, path: &str, headers: &[(&str, &[u8])]) -> Reply {
    send(port, "GET", path, headers, "").await
}

pub async fn send(port: u16, method: &str, path: &str, headers: &[(&str, &[u8])], body: &str) -> Reply {
    let socket = TokioIo::new(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let mut request = Request::builder().method(method).uri(path);
    if headers.iter().all(|(name, _)| *name != "host") {
        request = request.header("host", format!("127.0.0.1:{port}"));
    }
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let (head, body) =
        sender.send_request(request.body(Full::new(Bytes::from(body.to_owned()))).unwrap()).await.unwrap().into_parts();
    let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    Reply { status: head.status.as_u16(), headers: head.headers, body }
}
