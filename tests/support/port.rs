//! Loopback ports that parallel tests, in any process, never share.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// A cluster node's bus port is its client port plus this offset.
const CLUSTER_BUS_OFFSET: u16 = 10_000;
/// These ports and their bus ports are below the ephemeral range, so an outgoing connection cannot
/// take one while its server restarts.
const PORT_RANGE: Range<u16> = 12_000..22_000;

/// A TCP port, reserved until dropped. The bound UDP port of the same number is the lock: it
/// excludes other tests, and the server can still bind the TCP port.
pub struct Port {
    pub number: u16,
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        PORT_RANGE
            .map(|_| fastrand::u16(PORT_RANGE))
            .find_map(Self::try_reserve)
            .expect("a free loopback port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let _lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        [number, number + CLUSTER_BUS_OFFSET]
            .into_iter()
            .all(is_free)
            .then_some(Self { number, _lock })
    }
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}
