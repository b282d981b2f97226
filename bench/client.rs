//! One connection of the load source. It writes ready-made bytes, since a real client would take more CPU than Weir.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::Outcome;
use crate::workloads::Protocol;

/// As Envoy sends them. The empty ones hold the deadline.
const HEADERS: [(&str, &str); 10] = [
    (":method", "POST"),
    (":scheme", "http"),
    (":path", "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"),
    (":authority", "ratelimit"),
    ("te", "trailers"),
    ("grpc-timeout", ""),
    ("content-type", "application/grpc"),
    ("x-envoy-internal", "true"),
    ("x-forwarded-for", "127.0.0.1"),
    ("x-envoy-expected-rq-timeout-ms", ""),
];
/// The first two are in HPACK's static table. The others enter the dynamic one, whose newest entry is 62.
const LATER_HEADER_BLOCK: [u8; 10] = [0x83, 0x86, 0xc5, 0xc4, 0xc3, 0xc2, 0xc1, 0xc0, 0xbf, 0xbe];
const WINDOW_STEP: u32 = 1 << 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Refused,
    Failed,
}

trait Transport: Read + Write {}

impl<T: Read + Write> Transport for T {}

pub struct Client {
    socket: TcpStream,
    transport: Box<dyn Transport>,
    protocol: Protocol,
    is_tls: bool,
    deadline: Duration,
    unsent: Vec<u8>,
    unread: Vec<u8>,
    /// By stream. HTTP/1 has one call at a time, as stream 0.
    open: HashMap<u32, (Instant, Verdict)>,
    last_stream: u32,
    may_send: usize,
    received: u32,
}

impl Client {
    pub fn connect(
        port: u16,
        protocol: Protocol,
        tls: Option<&Arc<ClientConfig>>,
        deadline: Duration,
    ) -> Outcome<Self> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        let transport: Box<dyn Transport> = match tls {
            None => Box::new(socket.try_clone()?),
            Some(config) => {
                let mut session = ClientConnection::new(config.clone(), "localhost".try_into()?)?;
                session.complete_io(&mut socket)?;
                Box::new(StreamOwned::new(session, socket.try_clone()?))
            }
        };
        socket.set_nonblocking(true)?;
        let (unsent, unread, open) = Default::default();
        let mut client = Self {
            socket,
            transport,
            protocol,
            is_tls: tls.is_some(),
            deadline,
            unsent,
            unread,
            open,
            last_stream: 0,
            may_send: 65_535,
            received: 0,
        };
        if !protocol.is_http1() {
            client.unsent.extend(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
            client.frame(Frame::Settings, 0, 0, &[]);
            client.frame(Frame::WindowUpdate, 0, 0, &(2 * WINDOW_STEP).to_be_bytes());
        }
        Ok(client)
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub fn can_send(&self, in_flight: usize) -> bool {
        self.open.len() < in_flight && self.may_send > 4_096
    }

    /// `body` is JSON, the user for an Envoy, or a gRPC message of under 4 KiB with its prefix.
    pub fn send(&mut self, body: &[u8], due: Instant) -> io::Result<()> {
        if self.protocol == Protocol::Json {
            write!(self.unsent, "POST /json HTTP/1.1\r\nhost: weir\r\ncontent-length: {}\r\n\r\n", body.len())?;
            self.unsent.extend(body);
        } else if self.protocol == Protocol::ThroughEnvoy {
            self.unsent.extend([b"GET / HTTP/1.1\r\nhost: shop\r\nx-user: ", body, b"\r\n\r\n"].concat());
        } else {
            let first_block = (self.last_stream == 0).then(|| first_header_block(self.protocol, self.deadline));
            self.last_stream = if self.last_stream == 0 { 1 } else { self.last_stream + 2 };
            self.frame(
                Frame::Headers,
                END_HEADERS,
                self.last_stream,
                first_block.as_deref().unwrap_or(&LATER_HEADER_BLOCK),
            );
            self.frame(Frame::Data, END_STREAM, self.last_stream, body);
            self.may_send -= body.len();
        }
        self.open.insert(self.last_stream, (due, Verdict::Failed));
        Ok(())
    }

    /// Returns whether anything is left to write.
    pub fn flush(&mut self) -> io::Result<bool> {
        if !self.unsent.is_empty() {
            let written = if_ready(self.transport.write(&self.unsent))?.unwrap_or(0);
            self.unsent.drain(..written);
            if_ready(self.transport.flush())?;
        }
        Ok(!self.unsent.is_empty())
    }

    pub fn receive(&mut self, scratch: &mut [u8], mut answered: impl FnMut(Instant, Verdict)) -> io::Result<()> {
        let mut unread = std::mem::take(&mut self.unread);
        // TLS may hold bytes that the socket no longer shows, so it is read until it has none.
        while let Some(count) = if_ready(self.transport.read(scratch))? {
            if count == 0 {
                return Err(io::Error::other("the server closed the connection"));
            }
            unread.extend(&scratch[..count]);
            let mut rest = &unread[..];
            while let Some((after, ended)) =
                if self.protocol.is_http1() { self.read_response(rest) } else { self.read_frame(rest) }
            {
                rest = after;
                if let Some((due, verdict)) = ended.and_then(|stream| self.open.remove(&stream)) {
                    answered(due, verdict);
                }
            }
            unread.drain(..unread.len() - rest.len());
            if !self.is_tls {
                break;
            }
        }
        self.unread = unread;
        Ok(())
    }

    /// What follows the frame, and the stream that it ends.
    fn read_frame<'a>(&mut self, bytes: &'a [u8]) -> Option<(&'a [u8], Option<u32>)> {
        let (head, rest) = bytes.split_first_chunk::<9>()?;
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u32::from(byte));
        let (kind, flags, stream) = (head[3], head[4], number(&head[5..]));
        let (payload, rest) = rest.split_at_checked(number(&head[..3]) as usize)?;
        if kind == Frame::Data as u8 {
            if let (Some((_, verdict)), [_, _, _, _, _, OVERALL_CODE, code, ..]) = (self.open.get_mut(&stream), payload)
            {
                *verdict = if *code == 1 { Verdict::Admitted } else { Verdict::Refused };
            }
            self.received += payload.len() as u32;
            if self.received >= WINDOW_STEP {
                self.received -= WINDOW_STEP;
                self.frame(Frame::WindowUpdate, 0, 0, &WINDOW_STEP.to_be_bytes());
            }
        } else if kind == Frame::Settings as u8 && flags != ACKNOWLEDGED {
            self.frame(Frame::Settings, ACKNOWLEDGED, 0, &[]);
        } else if kind == Frame::Ping as u8 && flags != ACKNOWLEDGED {
            self.frame(Frame::Ping, ACKNOWLEDGED, 0, payload);
        } else if kind == Frame::WindowUpdate as u8 && stream == 0 {
            self.may_send += number(payload) as usize;
        }
        Some((rest, (kind == Frame::Reset as u8 || (stream != 0 && flags & END_STREAM != 0)).then_some(stream)))
    }

    fn read_response<'a>(&mut self, bytes: &'a [u8]) -> Option<(&'a [u8], Option<u32>)> {
        let (head, rest) = bytes.split_at(memchr::memmem::find(bytes, b"\r\n\r\n")? + 4);
        let length = str::from_utf8(head).ok()?.lines().find_map(|line| line.strip_prefix("content-length: "))?;
        let rest = rest.get(length.parse().ok()?..)?;
        self.open.get_mut(&0)?.1 = match &head[9..12] {
            b"200" => Verdict::Admitted,
            b"429" => Verdict::Refused,
            _ => Verdict::Failed,
        };
        Some((rest, Some(0)))
    }

    fn frame(&mut self, kind: Frame, flags: u8, stream: u32, payload: &[u8]) {
        self.unsent.extend(((payload.len() as u32) << 8 | kind as u32).to_be_bytes());
        self.unsent.push(flags);
        self.unsent.extend(stream.to_be_bytes());
        self.unsent.extend(payload);
    }
}

#[derive(Clone, Copy)]
enum Frame {
    Data = 0,
    Headers = 1,
    Reset = 3,
    Settings = 4,
    Ping = 6,
    WindowUpdate = 8,
}

const END_STREAM: u8 = 1;
const ACKNOWLEDGED: u8 = 1;
const END_HEADERS: u8 = 4;
/// The tag of the response's first field.
const OVERALL_CODE: u8 = 8;

fn first_header_block(protocol: Protocol, deadline: Duration) -> Vec<u8> {
    let timeout = format!("{}m", deadline.as_millis());
    let mut headers: [(&str, &str); 10] = HEADERS;
    headers[5].1 = &timeout;
    headers[9].1 = timeout.trim_end_matches('m');
    if protocol == Protocol::GrpcThroughTonic {
        headers[7] = ("grpc-encoding", "identity");
    }
    let literal = |(name, value): &(&str, &str)| {
        [&[0x40, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    LATER_HEADER_BLOCK[..2].iter().copied().chain(headers[2..].iter().flat_map(literal)).collect()
}

fn if_ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(None) } else { Err(error) })
}
