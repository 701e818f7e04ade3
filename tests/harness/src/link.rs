//! A way to a node that can be cut: a proxy for its ports, at another loopback address.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use futures_util::future::try_join;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::Node;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Closed,
    BlackHole,
    Slow,
}

/// Dropping it closes the link.
pub struct Link {
    url: String,
    state: watch::Sender<State>,
    _runtime: Runtime,
}

impl Link {
    pub fn to(node: &Node) -> Result<Link> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let address =
            Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + 1 + MADE.fetch_add(1, Ordering::Relaxed));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let state = watch::Sender::new(State::Open);
        for port in ["nats", "grpc", "node", "leaf"].into_iter().filter_map(|name| node.port(name)) {
            let (listener, state) =
                (runtime.block_on(TcpListener::bind((address, port)))?, state.subscribe());
            runtime.spawn(async move {
                while let Ok((near, _)) = listener.accept().await {
                    tokio::spawn(carry(near, port, state.clone()));
                }
            });
        }
        let url = format!("http://{address}:{}", node.port("node").context("the node has no URL")?);
        Ok(Link { url, state, _runtime: runtime })
    }

    /// For another node's file, in place of the node's own URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Both ends see their connections close, and new ones fail.
    pub fn close(&self) {
        self.state.send_replace(State::Closed);
    }

    /// Nothing gets through and nobody is told, not even that the other end has closed.
    pub fn black_hole(&self) {
        self.state.send_replace(State::BlackHole);
    }

    /// Everything takes 200 ms longer, each way.
    pub fn slow(&self) {
        self.state.send_replace(State::Slow);
    }

    /// What a black hole held up now arrives, as TCP would send it again.
    pub fn open(&self) {
        self.state.send_replace(State::Open);
    }
}

async fn carry(mut near: TcpStream, port: u16, mut state: watch::Receiver<State>) -> Result<()> {
    if *state.wait_for(|state| *state != State::BlackHole).await? == State::Closed {
        return Ok(());
    }
    let mut far = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    let both = try_join(pump(from_near, to_far, state.clone()), pump(from_far, to_near, state.clone()));
    tokio::select! {
        ended = both => ended.map(drop),
        _ = state.wait_for(|state| *state == State::Closed) => Ok(()),
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut state: watch::Receiver<State>,
) -> Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        if *state.wait_for(|state| matches!(state, State::Open | State::Slow)).await? == State::Slow {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
        match read? {
            0 => return Ok(to.shutdown().await?),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
