//! Holds StatsD lines until the network has taken them, so that a failed write neither loses nor repeats any.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

const NETWORK_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection that takes nothing for this long is replaced. Not sooner, since what it has taken may go with it.
const LONGEST_STALL: Duration = Duration::from_secs(30);
/// What fits one Ethernet frame.
const PACKET_BYTES: usize = 1_432;
/// UDP can never carry more, so a longer line would hold up those behind it for good.
const LARGEST_DATAGRAM: usize = 65_507;
/// The pause after this many datagrams lets the agent's socket buffer drain.
const DATAGRAMS_PER_BURST: usize = 32;
const PAUSE_AFTER_BURST: Duration = Duration::from_millis(2);
/// How long a host nearby takes to report that nothing listens on the port.
const TIME_TO_REFUSE: Duration = Duration::from_millis(5);

pub struct Outbox {
    host: String,
    port: u16,
    /// Whole lines, of one flush at most.
    packets: VecDeque<String>,
    connection: Option<Connection>,
}

struct Connection {
    stream: TcpStream,
    /// How much of the first packet it has taken.
    taken: usize,
    /// When a write first failed, if none has succeeded since.
    stalled_since: Option<Instant>,
}

impl Outbox {
    pub fn new(host: String, port: u16) -> Self {
        Self { host, port, packets: VecDeque::new(), connection: None }
    }

    pub fn add(&mut self, lines: Vec<String>) {
        for line in lines {
            match self.packets.back_mut() {
                Some(last) if last.len() + line.len() <= PACKET_BYTES => last.push_str(&line),
                _ => self.packets.push_back(line),
            }
        }
    }

    /// Connects even with nothing to send. After a timeout, the next call goes on from the same byte.
    pub fn send_stream(&mut self) -> io::Result<()> {
        if let Some(ended) = self.connection.take_if(|connection| !connection.is_usable())
            && let Some(packet) = self.packets.front_mut()
        {
            packet.drain(..whole_lines(packet, ended.taken));
        }
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.try_addresses(Connection::open)?,
        };
        let connection = self.connection.insert(connection);
        while let Some(packet) = self.packets.front() {
            connection.write(packet)?;
            self.packets.pop_front();
        }
        Ok(())
    }

    pub fn send_datagrams(&mut self) -> io::Result<()> {
        self.packets.retain(|packet| packet.len() <= LARGEST_DATAGRAM);
        let Some(first) = self.packets.front() else { return Ok(()) };
        let socket = self.try_addresses(open_datagram_socket)?;
        // The first goes alone, so that a refusal can only be its own.
        socket.send(first.as_bytes())?;
        thread::sleep(TIME_TO_REFUSE);
        if let Some(refusal) = socket.take_error()? {
            return Err(refusal);
        }
        self.packets.pop_front();
        while let Some(packet) = self.packets.front() {
            socket.send(packet.as_bytes())?;
            self.packets.pop_front();
            if self.packets.len().is_multiple_of(DATAGRAMS_PER_BURST) {
                thread::sleep(PAUSE_AFTER_BURST);
            }
        }
        Ok(())
    }

    /// IPv4 first, since opening a datagram socket cannot tell that nobody listens on the other.
    fn try_addresses<T>(&self, open: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
        let mut addresses: Vec<_> = (self.host.as_str(), self.port).to_socket_addrs()?.collect();
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let mut opened = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in addresses {
            opened = opened.or_else(|_| open(address));
        }
        opened
    }
}

impl Connection {
    fn open(server: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&server, NETWORK_TIMEOUT)?;
        stream.set_write_timeout(Some(NETWORK_TIMEOUT))?;
        Ok(Self { stream, taken: 0, stalled_since: None })
    }

    fn write(&mut self, packet: &str) -> io::Result<()> {
        while self.taken < packet.len() {
            match self.stream.write(&packet.as_bytes()[self.taken..]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(bytes) => {
                    self.taken += bytes;
                    self.stalled_since = None;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.stalled_since.get_or_insert_with(Instant::now);
                    return Err(error);
                }
            }
        }
        self.taken = 0;
        Ok(())
    }

    fn is_usable(&self) -> bool {
        self.is_open() && self.stalled_since.is_none_or(|since| since.elapsed() < LONGEST_STALL)
    }

    /// The first write to a connection that the server has closed would seem to succeed.
    fn is_open(&self) -> bool {
        let peeked = self.stream.set_nonblocking(true).and_then(|()| self.stream.peek(&mut [0]));
        self.stream.set_nonblocking(false).is_ok()
            && peeked.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |bytes| bytes > 0)
    }
}

/// Connected, because only then does it hear of refusals.
fn open_datagram_socket(agent: SocketAddr) -> io::Result<UdpSocket> {
    let any = if agent.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0))?;
    socket.connect(agent)?;
    Ok(socket)
}

/// The length of the lines that lie within the first `taken` bytes.
/// One that lacks only its line feed is among them, since servers count it when the connection ends.
fn whole_lines(packet: &str, taken: usize) -> usize {
    packet.bytes().take(taken + 1).rposition(|byte| byte == b'\n').map_or(0, |end| end + 1)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_new_connection_starts_with_the_line_that_the_last_one_tore() {
        for (taken, rest) in [(0, "a:1|c\nb:2|c\n"), (4, "a:1|c\nb:2|c\n"), (5, "b:2|c\n"), (8, "b:2|c\n"), (11, "")] {
            let server = TcpListener::bind("127.0.0.1:0").unwrap();
            let mut outbox = Outbox::new("127.0.0.1".into(), server.local_addr().unwrap().port());
            outbox.send_stream().unwrap();
            drop(server.accept().unwrap());
            let connection = outbox.connection.as_mut().unwrap();
            connection.taken = taken;
            assert_eq!(connection.stream.peek(&mut [0]).unwrap(), 0);

            outbox.add(vec!["a:1|c\n".into(), "b:2|c\n".into()]);
            outbox.send_stream().unwrap();
            drop(outbox);
            let mut received = String::new();
            server.accept().unwrap().0.read_to_string(&mut received).unwrap();
            assert_eq!(received, rest);
        }
    }
}
