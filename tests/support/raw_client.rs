//! A client that returns replies byte for byte, for tests of their exact encoding.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use super::client::Request;
use super::wait::TIMEOUT;

pub struct RawClient {
    stream: BufReader<TcpStream>,
}

impl RawClient {
    pub fn connect(port: u16) -> Self {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream: BufReader::new(stream) }
    }

    pub fn switch_to_resp3(mut self) -> Self {
        assert!(self.run("HELLO 3").starts_with(b"%"));
        self
    }

    /// Sends `request` and returns one complete reply, such as `b"*2\r\n:1\r\n:0\r\n"`.
    pub fn run(&mut self, request: impl Request) -> Vec<u8> {
        self.send(request);
        self.receive()
    }

    /// [`Self::run`], for replies that are text.
    pub fn query_string(&mut self, request: impl Request) -> String {
        String::from_utf8(self.run(request)).unwrap()
    }

    pub fn send(&mut self, request: impl Request) {
        self.stream.get_mut().write_all(&request.to_packed_command()).unwrap();
    }

    pub fn receive(&mut self) -> Vec<u8> {
        let mut reply = Vec::new();
        let mut remaining_value_count = 1;
        while remaining_value_count > 0 {
            let start = reply.len();
            let byte_count = self.stream.read_until(b'\n', &mut reply).unwrap();
            assert!(byte_count > 0, "the server closed the connection");
            let header = String::from_utf8_lossy(&reply[start + 1..]);
            // A null has the length -1, which fails to parse.
            match (reply[start], header.trim_end().parse::<u64>()) {
                (b'*' | b'~' | b'>', Ok(length)) => remaining_value_count += length,
                (b'%', Ok(length)) => remaining_value_count += 2 * length,
                (b'$' | b'=' | b'!', Ok(length)) => {
                    let mut body = self.stream.by_ref().take(length + 2);
                    body.read_to_end(&mut reply).unwrap();
                }
                _ => {}
            }
            remaining_value_count -= 1;
        }
        reply
    }

    pub fn into_stream(self) -> TcpStream {
        self.stream.into_inner()
    }
}
