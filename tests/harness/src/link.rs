//! A way to a node that can be cut or narrowed: a proxy for its ports, at another loopback address.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::Node;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Closed,
    BlackHole,
    Slow,
    Narrow { bytes_a_second: u32, round_trip: Duration, loss: f64 },
}

const PACKET_BYTES: usize = 1400;
/// What TCP and IP add to each.
const HEADER_BYTES: usize = 52;
/// For each connection, which makes for the long queues of a mobile network.
const QUEUED_PACKETS: usize = 200;

/// One direction, which all connections share.
#[derive(Default)]
struct Way {
    busy_until: Option<Instant>,
    carried: u64,
}

impl Way {
    /// When a packet arrives, if not at once.
    fn send(&mut self, state: State, bytes: usize) -> Option<Instant> {
        self.carried += bytes as u64;
        let State::Narrow { bytes_a_second, round_trip, loss } = state else {
            return (state == State::Slow).then(|| Instant::now() + Duration::from_millis(200));
        };
        // One that is lost is sent again when TCP notices, and holds up all that follow on its connection.
        let losses = std::iter::repeat_with(fastrand::f64).take_while(|it| *it < loss).count() as u32;
        let takes = Duration::from_secs((bytes + HEADER_BYTES) as u64) * (1 + losses) / bytes_a_second;
        let left = self.busy_until.max(Some(Instant::now()))? + takes;
        self.busy_until = Some(left);
        Some(left + round_trip / 2 + round_trip * 2 * ((1 << losses) - 1))
    }
}

/// Up and down.
type Ways = Arc<[Mutex<Way>; 2]>;

/// Dropping it closes the link.
pub struct Link {
    url: String,
    state: watch::Sender<State>,
    ways: Ways,
    _runtime: Runtime,
}

impl Link {
    pub fn to(node: &Node) -> Result<Link> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let address =
            Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + 1 + MADE.fetch_add(1, Ordering::Relaxed));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (state, ways) = (watch::Sender::new(State::Open), Ways::default());
        for port in ["nats", "grpc", "node", "leaf"].into_iter().filter_map(|name| node.port(name)) {
            let (listener, state, ways) =
                (runtime.block_on(TcpListener::bind((address, port)))?, state.subscribe(), ways.clone());
            runtime.spawn(async move {
                while let Ok((near, _)) = listener.accept().await {
                    tokio::spawn(carry(near, port, state.clone(), ways.clone()));
                }
            });
        }
        let url = format!("http://{address}:{}", node.port("node").context("the node has no URL")?);
        Ok(Link { url, state, ways, _runtime: runtime })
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

    /// It carries 8 kB/s each way, with a round trip of a second, and loses this share of its packets.
    pub fn narrow(&self, loss: f64) {
        self.state.send_replace(State::Narrow {
            bytes_a_second: 8000,
            round_trip: Duration::from_secs(1),
            loss,
        });
    }

    /// The bytes that it has been given to take up, and down.
    pub fn carried(&self) -> [u64; 2] {
        self.ways.each_ref().map(|way| way.lock().map_or(0, |way| way.carried))
    }

    /// What a black hole held up now arrives, as TCP would send it again.
    pub fn open(&self) {
        self.state.send_replace(State::Open);
    }
}

async fn carry(mut near: TcpStream, port: u16, mut state: watch::Receiver<State>, ways: Ways) -> Result<()> {
    let at_first = *state.wait_for(|state| *state != State::BlackHole).await?;
    match at_first {
        State::Closed => return Ok(()),
        State::Narrow { round_trip, .. } => sleep(round_trip).await,
        _ => {}
    }
    let mut far = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    let both = try_join(
        pump(from_near, to_far, state.clone(), &ways[0]),
        pump(from_far, to_near, state.clone(), &ways[1]),
    );
    tokio::select! {
        ended = both => ended.map(drop),
        _ = state.wait_for(|state| *state == State::Closed) => Ok(()),
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut state: watch::Receiver<State>,
    way: &Mutex<Way>,
) -> Result<()> {
    let ((queue, mut queued), present) = (mpsc::channel(QUEUED_PACKETS), state.clone());
    let read = async move {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let state = *present.borrow();
            let most = if matches!(state, State::Narrow { .. }) { PACKET_BYTES } else { length };
            for packet in buffer[..length].chunks(most) {
                let place = queue.reserve().await?;
                place.send((
                    way.lock().ok().and_then(|mut way| way.send(state, packet.len())),
                    packet.to_vec(),
                ));
            }
        }
        Ok(())
    };
    let write = async {
        loop {
            let next = queued.recv().await;
            if let Some((Some(arrival), _)) = next {
                sleep_until(arrival).await;
            }
            state.wait_for(|state| !matches!(state, State::Closed | State::BlackHole)).await?;
            match next {
                None => return anyhow::Ok(to.shutdown().await?),
                Some((_, packet)) => to.write_all(&packet).await?,
            }
        }
    };
    try_join(read, write).await.map(drop)
}
