//! Accepts connections, and keeps what they cost within bounds.

mod paced;
mod seats;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use futures_util::FutureExt;
use hyper::Request;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::paced::Paced;
pub use self::seats::{Occupied, Seat};
use self::seats::{PATIENCE, Seats};

const HEAD_BYTES: usize = 16 << 10;
/// The kernel's buffers would otherwise grow to megabytes for each connection.
const SOCKET_BYTES: u32 = 64 << 10;
const IDLE: Duration = Duration::from_secs(60);
const SPARE_FILES: u64 = 128;

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_send_buffer_size(SOCKET_BYTES)?;
        socket.set_recv_buffer_size(SOCKET_BYTES)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    listen().with_context(|| format!("cannot listen for HTTP on {address}"))
}

pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    most: usize,
    router: Router,
) -> Result<()> {
    let seats = Seats::new(most.min(spare_files()));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(greet(stream, tls.clone(), seats.take(), router.clone()))),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
        // Lets the one that has lost its seat close, and this one speak before the next can take its own.
        tokio::task::yield_now().await;
    }
}

fn spare_files() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files.saturating_sub(SPARE_FILES) as usize)
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, seat: Seat, router: Router) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return converse(stream, seat, router).boxed().await };
    let mut stream = tokio::select! {
        stream = timeout(PATIENCE, tls.accept(stream)).boxed() => stream??,
        () = seat.lost() => return Ok(()),
    };
    stream.get_mut().1.set_buffer_limit(Some(HEAD_BYTES));
    converse(stream, seat, router).boxed().await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    seat: Seat,
    router: Router,
) -> io::Result<()> {
    let (stream, router) = (TokioIo::new(Paced::new(stream, seat.clone())), TowerToHyperService::new(router));
    let service = service_fn(|mut request: Request<Incoming>| {
        // The time that its answer takes is not the client's slowness.
        if request.body().is_end_stream() {
            seat.has_arrived();
        }
        request.extensions_mut().insert(seat.clone());
        router.call(request).inspect(|_| seat.has_arrived())
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .max_header_size(HEAD_BYTES)
        .max_buf_size(HEAD_BYTES)
        // Otherwise it copies each response to a buffer that never shrinks.
        .writev(true)
        .serve_connection(stream, service);
    connection.with_upgrades().await.map_err(io::Error::other)
}
