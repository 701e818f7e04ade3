//! Keeps a port for a server that has yet to start, or to start again, while other tests look for free ones.

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::net::TcpSocket;

/// Bound on loopback, and not listening. A server that sets `SO_REUSEADDR` may listen there.
pub struct Port {
    pub number: u16,
    _socket: TcpSocket,
}

impl Port {
    pub fn free() -> Result<Port> {
        Port::keep(0)
    }

    pub(crate) fn keep(number: u16) -> Result<Port> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(number != 0)?;
        socket.bind((Ipv4Addr::LOCALHOST, number).into())?;
        socket.set_reuseaddr(true)?;
        Ok(Port { number: socket.local_addr()?.port(), _socket: socket })
    }
}
