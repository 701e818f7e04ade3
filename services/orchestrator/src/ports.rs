//! The node's ports: choosing them, and keeping them from others until its servers listen there.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result, anyhow, bail};
use garoa_placement::Layer;
use serde::{Deserialize, Serialize};
use tokio::net::TcpSocket;

use crate::config::{Config, Switch};

/// Below the ports that systems give to outgoing connections, one of which could take a port over
/// while the node restarts.
const FREE: std::ops::Range<u16> = 10_000..32_000;
const TRIES: usize = 100;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ports {
    pub nats: u16,
    /// The manager's admin API.
    pub grpc: u16,
    pub http: u16,
    /// The `Host` service, for other nodes.
    pub node: u16,
    /// For the brokers of the nodes below.
    pub leaf: u16,
}

/// A socket that is bound and does not listen. A server that sets `SO_REUSEADDR` may listen beside it, as all of
/// ours do, but nobody who looks for a free port gets this one.
pub struct Reservation {
    pub address: SocketAddr,
    _socket: TcpSocket,
}

impl Default for Ports {
    fn default() -> Ports {
        Ports { nats: 4222, grpc: 7400, http: 7480, node: 7401, leaf: 7422 }
    }
}

impl Ports {
    /// Ports that nobody has or has reserved.
    pub fn free(config: &Config) -> Result<(Ports, Vec<Reservation>)> {
        let mut all = Vec::new();
        let mut any = || {
            let reservation = Reservation::at_random(config)?;
            let port = reservation.address.port();
            all.push(reservation);
            anyhow::Ok(port)
        };
        Ok((Ports { nats: any()?, grpc: any()?, http: any()?, node: any()?, leaf: any()? }, all))
    }

    /// Those that the node needs, if nothing listens on any of them.
    pub fn reserve(self, config: &Config) -> Result<Vec<Reservation>> {
        let http = (config.switches.gateway != Switch::Off).then_some(self.http);
        let leaf = (config.layer != Layer::Device).then_some(self.leaf);
        let needed = [self.nats, self.grpc, self.node].into_iter().chain(http).chain(leaf);
        let reserve = |port| {
            Reservation::shared(config.bound(port)).map_err(|error| match error.kind() {
                ErrorKind::AddrInUse => anyhow!(
                    "port {port} is in use; stop what has it, or pass --free-ports (`free_ports` in a node file)"
                ),
                _ => anyhow!("cannot listen on {}: {error}", config.bound(port)),
            })
        };
        needed.map(reserve).collect()
    }
}

/// Or its broker would start again and again, and say why only in its own log.
pub fn check_members_port(config: &Config, own: Ports) -> Result<()> {
    let Some(port) = config.members.as_ref().map(|members| members.own_address().port) else { return Ok(()) };
    match TcpListener::bind(config.bound(port)) {
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            bail!("cannot listen on {}: {error}", config.bound(port))
        }
        Ok(_) if ![own.nats, own.grpc, own.http, own.node, own.leaf].contains(&port) => Ok(()),
        _ => bail!("port {port}, which `members` gives this node, is in use"),
    }
}

impl Reservation {
    /// For a server that only this node's processes need to find.
    pub fn private() -> Result<Reservation> {
        Reservation::new((Ipv4Addr::LOCALHOST, 0).into(), false)
            .context("cannot find a free port on loopback")
    }

    /// Connections of the node's last run may linger there.
    fn shared(address: SocketAddr) -> io::Result<Reservation> {
        Reservation::new(address, true)
    }

    fn at_random(config: &Config) -> Result<Reservation> {
        let is_members = |port| config.members.as_ref().is_some_and(|it| it.own_address().port == port);
        let ports = std::iter::repeat_with(|| fastrand::u16(FREE)).filter(|port| !is_members(*port));
        for address in ports.take(TRIES).map(|port| config.bound(port)) {
            match Reservation::new(address, false) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                other => return other.with_context(|| format!("cannot listen on {address}")),
            }
        }
        bail!("cannot find free ports at {}", config.listen)
    }

    fn new(address: SocketAddr, may_share: bool) -> io::Result<Reservation> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(may_share)?;
        socket.bind(address)?;
        socket.set_reuseaddr(true)?;
        Ok(Reservation { address: socket.local_addr()?, _socket: socket })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_not_free_before_between_or_after_the_runs_of_its_server() -> Result<()> {
        let reserved = Reservation::private()?;
        for _ in 0..2 {
            assert!(Reservation::new(reserved.address, false).is_err());
            let _server = TcpListener::bind(reserved.address)?;
            assert!(Reservation::shared(reserved.address).is_err());
        }
        assert!(Reservation::new(reserved.address, false).is_err());
        Ok(())
    }

    #[test]
    fn nodes_that_have_yet_to_listen_get_different_ports() -> Result<()> {
        let config = Config::new("node".into());
        // Among so many, chance alone would all but surely give two the same.
        let nodes = (0..120).map(|_| Ports::free(&config)).collect::<Result<Vec<_>>>()?;
        let ports = nodes.iter().flat_map(|(it, _)| [it.nats, it.grpc, it.http, it.node, it.leaf]);
        assert_eq!(std::collections::BTreeSet::from_iter(ports).len(), 600);
        Ok(())
    }
}
