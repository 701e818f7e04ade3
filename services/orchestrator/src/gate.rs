//! With credentials, the broker listens only for the node's own processes. Everyone else comes through a gate, which
//! speaks TLS, admits them, and screens what they send. Links come through one in any case, since it ends their tunnels.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use garoa_access::{Caller, Greeting, MAX_LINE_BYTES, Role, Rules, Side, Violation};
use garoa_credentials::{HANDSHAKE_WITHIN, HANDSHAKES};
use garoa_link::Tunnel;
use tokio::io::{
    self, AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::orchestrator::Orchestrator;
use crate::tunnel::{self, Wire};

/// The broker's user for all who come through a gate.
const USER: &str = "gated";
const BUFFER: usize = 16 << 10;
const REFUSAL: &[u8] = b"-ERR 'Authorization Violation'\r\n";
const PONG: &[u8] = b"PONG\r\n";
const LOGIN_TRIES: usize = 5;

/// `broker` is where its clients or its links go.
pub async fn run(
    orchestrator: Arc<Orchestrator>,
    listener: TcpListener,
    side: Side,
    broker: SocketAddr,
) -> Result<()> {
    let acceptor = orchestrator.config.guard.acceptor(true, &[])?;
    let handshakes = Arc::new(Semaphore::new(HANDSHAKES));
    loop {
        let turn = handshakes.clone().acquire_owned().await?;
        let Ok((outside, from)) = listener.accept().await else {
            // There are no descriptors left.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (orchestrator, acceptor) = (orchestrator.clone(), acceptor.clone());
        tokio::spawn(async move {
            let served = async {
                let opening = Passage::open(&orchestrator, acceptor, outside, side, broker);
                let (passage, outside, first) = timeout(HANDSHAKE_WITHIN, opening).await??;
                if first != tunnel::ACCEPTANCE || side == Side::Client {
                    return passage.serve(&orchestrator, outside, first, turn).await;
                }
                let near = async |near| {
                    let mut near = BufReader::new(near);
                    let first = timeout(HANDSHAKE_WITHIN, line(&mut near)).await??;
                    passage.serve(&orchestrator, near, first, turn).await
                };
                tunnel::carry(
                    Tunnel::new(orchestrator.config.is_guarded()),
                    outside,
                    near,
                    pending::<()>(),
                    |_| {},
                )
                .await
            };
            if let Err(error) = served.await {
                tracing::debug!("the connection from {from} is over: {error:#}");
            }
        });
    }
}

type Outside = BufReader<Either<TcpStream, TlsStream<TcpStream>>>;

struct Passage {
    side: Side,
    certificate: Option<CertificateDer<'static>>,
    broker: BufReader<TcpStream>,
    address: SocketAddr,
}

/// What the broker has said to a login, for the client to hear when it expects to.
#[derive(Default)]
struct Welcome {
    at_once: Vec<u8>,
    after_pong: Vec<u8>,
}

impl Passage {
    /// Greets whoever has come, and gives their first line. A client is greeted before TLS begins, as the protocol has
    /// it. A link begins with TLS.
    async fn open(
        Orchestrator { config, .. }: &Orchestrator,
        acceptor: Option<TlsAcceptor>,
        mut outside: TcpStream,
        side: Side,
        address: SocketAddr,
    ) -> Result<(Passage, Outside, Vec<u8>)> {
        let (broker, info) = reach(address).await?;
        outside.set_nodelay(true)?;
        let offer = match side {
            Side::Client => {
                outside.write_all(info.with("tls_required", true).line().as_bytes()).await.map(|()| None)?
            }
            _ => Some(info.with(tunnel::OFFER, tunnel::FORMAT).line()),
        };
        let (mut outside, certificate) = match acceptor {
            None => (BufReader::new(Either::Left(outside)), None),
            Some(acceptor) => {
                let tls = acceptor.accept(outside).await?;
                let certificate = tls.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
                (BufReader::new(Either::Right(tls)), certificate)
            }
        };
        if let Some(offer) = offer {
            if config.is_guarded() {
                let role = config.guard.admit(certificate.as_ref(), None)?.role;
                ensure!(matches!(role, Role::Node(layer) if layer < config.layer), "it is not a node below");
            }
            send(&mut outside, offer.as_bytes()).await?;
        }
        let first = line(&mut outside).await?;
        Ok((Passage { side, certificate, broker, address }, outside, first))
    }

    /// `turn` is its place among the handshakes.
    async fn serve(
        mut self,
        orchestrator: &Orchestrator,
        mut outside: impl Wire,
        first: Vec<u8>,
        turn: OwnedSemaphorePermit,
    ) -> Result<()> {
        let guard = &orchestrator.config.guard;
        if !orchestrator.config.is_guarded() {
            drop(turn);
            self.broker.write_all(&first).await?;
            let ((mut from_outside, mut to_outside), (mut from_broker, mut to_broker)) =
                (io::split(outside), io::split(self.broker));
            return tokio::select! {
                copied = io::copy(&mut from_outside, &mut to_broker) => Ok(copied.map(drop)?),
                copied = io::copy(&mut from_broker, &mut to_outside) => Ok(copied.map(drop)?),
            };
        }
        let admitting = async {
            let connect = Greeting::connect(&first)?;
            let peer = match guard.admit(self.certificate.as_ref(), connect.secret()) {
                Ok(peer) => peer,
                Err(refused) => {
                    send(&mut outside, REFUSAL).await?;
                    bail!(refused)
                }
            };
            let login = connect.without_login().with("user", USER).with("pass", guard.secret()).line();
            Ok(match self.side {
                Side::Client => (peer, log_in(&mut self.broker, self.address, &login).await?),
                _ => (peer, self.broker.write_all(login.as_bytes()).await.map(|()| Welcome::default())?),
            })
        };
        let (peer, welcome) = timeout(HANDSHAKE_WITHIN, admitting).await??;
        drop(turn);
        self.carry(orchestrator, outside, peer, welcome).await
    }

    async fn carry(
        self,
        orchestrator: &Orchestrator,
        outside: impl Wire,
        peer: Caller,
        welcome: Welcome,
    ) -> Result<()> {
        let ((from_outside, mut to_outside), (from_broker, to_broker)) =
            (io::split(outside), io::split(self.broker));
        let copy = async {
            let mut from_broker = BufReader::new(from_broker);
            send(&mut to_outside, &welcome.at_once).await?;
            let mut first = line(&mut from_broker).await?;
            if first == PONG {
                first.extend(&welcome.after_pong);
            }
            send(&mut to_outside, &first).await?;
            io::copy(&mut from_broker, &mut to_outside).await
        };
        let ended = tokio::select! {
            copied = copy => copied.map(drop).map_err(Into::into),
            screened = screen(orchestrator, &peer, self.side, from_outside, to_broker, || {}) => screened,
        };
        if let Some(violation) = ended.as_ref().err().and_then(|error| error.downcast_ref::<Violation>()) {
            timeout(HANDSHAKE_WITHIN, send(&mut to_outside, format!("-ERR '{violation}'\r\n").as_bytes()))
                .await??;
        }
        ended
    }
}

async fn reach(address: SocketAddr) -> Result<(BufReader<TcpStream>, Greeting)> {
    let mut broker = BufReader::new(TcpStream::connect(address).await?);
    broker.get_ref().set_nodelay(true)?;
    let info = Greeting::info(&line(&mut broker).await?)?;
    Ok((broker, info))
}

/// A reload, as when a node starts, turns away whoever has not logged in yet. A client would take that to mean that its
/// credentials are bad, so the gate sees by pings of its own that it is in, and otherwise tries again.
async fn log_in(broker: &mut BufReader<TcpStream>, address: SocketAddr, login: &str) -> Result<Welcome> {
    for _ in 0..LOGIN_TRIES {
        let (mut welcome, mut is_in) = (Welcome::default(), false);
        broker.write_all(format!("{login}PING\r\nPING\r\n").as_bytes()).await.ok();
        loop {
            match &line(broker).await.unwrap_or_default()[..] {
                b"" | REFUSAL => break,
                PONG if is_in => return Ok(welcome),
                PONG => is_in = true,
                error if error.starts_with(b"-ERR") => {
                    return Ok(Welcome { at_once: error.into(), ..welcome });
                }
                info if info.starts_with(b"INFO") => welcome.after_pong = info.into(),
                other => welcome.at_once.extend(other),
            }
        }
        *broker = reach(address).await?.0;
    }
    bail!("the broker does not let the gate in")
}

/// Passes on what `peer` may send, until it hangs up, breaks the protocol or is revoked.
pub async fn screen(
    orchestrator: &Orchestrator,
    peer: &Caller,
    side: Side,
    mut from_peer: impl AsyncRead + Unpin,
    mut to_broker: impl AsyncWrite + Unpin,
    mut heard: impl FnMut(),
) -> Result<()> {
    let own = &orchestrator.config.guard.credentials().context("a gate needs credentials")?.caller;
    let host = (side == Side::Client).then_some(peer.name.as_str());
    let is_handed =
        |pipeline: &str, operator: &str| orchestrator.state().has_handed(pipeline, operator, host);
    let screening = async {
        let mut unread = Vec::new();
        loop {
            unread.reserve(BUFFER);
            if from_peer.read_buf(&mut unread).await? == 0 {
                return Ok(());
            }
            heard();
            let mut passed = Vec::new();
            let taken = Rules { own, peer, side, is_handed: &is_handed }.screen(&unread, &mut passed)?;
            if taken > 0 {
                // Anew, so that one large message does not keep its room.
                unread = unread.split_off(taken);
                to_broker.write_all(&passed).await?;
            }
        }
    };
    tokio::select! {
        screened = screening => screened,
        () = orchestrator.config.guard.until_revoked(peer) => bail!("{peer} has been revoked"),
    }
}

pub async fn line(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    from.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line).await.map(|_| line)
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}
