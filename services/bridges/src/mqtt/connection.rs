//! One connection to a broker. It never reconnects, so that nothing is acknowledged on a later one.

use std::os::fd::AsFd;
use std::os::linux::net::TcpStreamExt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use futures_util::FutureExt;
use garoa_plan::{Mqtt, MqttVersion, topic};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::TlsConnector;

use super::{Codec, Event, Granted, KEEP_ALIVE_SECONDS, PacketId, Request, v5, v311};
use crate::environment;
use crate::job::{Job, Spec};

const CONNECT_WITHIN: Duration = Duration::from_secs(15);
/// With this much waiting to be stored, the socket is not read.
const MAX_UNREAD_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 64 << 10;
const LOST: &str = "the connection was lost";

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// The broker has said nothing for too long. Unlike its hanging up, that says nothing of what it was sent.
#[derive(Debug)]
pub struct Silence;

impl std::fmt::Display for Silence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the broker does not answer")
    }
}

pub struct Connection {
    pub granted: Granted,
    codec: &'static dyn Codec,
    reader: ReadHalf<Box<dyn Socket>>,
    writer: WriteHalf<Box<dyn Socket>>,
    tcp: std::net::TcpStream,
    /// In the last exchange.
    has_read: bool,
    unread: BytesMut,
    unsent: BytesMut,
    is_flushed: bool,
    last_id: PacketId,
    pinged_at: Instant,
    heard_at: Instant,
}

/// The deployment keeps two clouds, or a pipeline and its namesake, out of each other's sessions.
pub fn client_id(job: &Job, settings: &Mqtt) -> String {
    let (node, Spec { pipeline, operator, deployment, .. }) = (job.bus.node(), &job.spec);
    match &settings.client_id {
        Some(given) => topic::on_node(given, node.as_str()),
        None => format!("garoa-{node}-{pipeline}-{operator}-{:08x}", *deployment as u32),
    }
}

/// Also gives a second handle on its TCP socket.
async fn dial(settings: &Mqtt) -> Result<(Box<dyn Socket>, std::net::TcpStream)> {
    let url = environment::url(&settings.url)?;
    ensure!(["mqtt", "mqtts"].contains(&url.scheme()), "with its secrets, it is not a URL of MQTT");
    let (host, is_tls) =
        (url.host_str().unwrap_or_default().trim_matches(['[', ']']), url.scheme() == "mqtts");
    let socket = TcpStream::connect((host, url.port().unwrap_or(if is_tls { 8883 } else { 1883 }))).await?;
    socket.set_nodelay(true)?;
    let tcp = socket.as_fd().try_clone_to_owned()?.into();
    if !is_tls {
        return Ok((Box::new(socket), tcp));
    }
    let connector = TlsConnector::from(std::sync::Arc::new(environment::tls(&settings.tls)?));
    Ok((Box::new(connector.connect(host.to_owned().try_into()?, socket).await?), tcp))
}

impl Connection {
    pub async fn open(job: &Job, settings: &Mqtt, is_persistent: bool) -> Result<Connection> {
        let password = settings.password_env.as_deref().map(environment::secret).transpose()?;
        let username = settings.username.as_deref().map(environment::with_secrets).transpose()?;
        let login = username.map(|name| (name, password.unwrap_or_default()));
        let (codec, version): (&dyn Codec, _) = match settings.version {
            MqttVersion::V311 => (&v311::V311, "3.1.1"),
            MqttVersion::V5 => (&v5::V5, "5"),
        };
        let connect = async {
            let (socket, tcp) = dial(settings).await?;
            let ((reader, writer), now) = (tokio::io::split(socket), Instant::now());
            let (granted, unread, unsent) = Default::default();
            let mut it = Connection {
                granted,
                codec,
                reader,
                writer,
                tcp,
                has_read: false,
                unread,
                unsent,
                is_flushed: true,
                last_id: 0,
                pinged_at: now,
                heard_at: now,
            };
            it.request(Request::Connect { client_id: client_id(job, settings), login, is_persistent })?;
            let Event::Connected(granted) = it.event().await? else {
                bail!("the broker did not answer the connection")
            };
            Ok(Connection { granted, ..it })
        };
        timeout(CONNECT_WITHIN, connect)
            .await
            .ok()
            .context(Silence)
            .flatten()
            .with_context(|| format!("cannot connect with MQTT {version}"))
    }

    pub fn next_id(&mut self) -> PacketId {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        self.last_id
    }

    /// Queues it, to go out while the connection is waited on. False if it is larger than the broker takes.
    pub fn request(&mut self, request: Request) -> Result<bool> {
        let before = self.unsent.len();
        self.codec.write(request, &mut self.unsent)?;
        let fits = self.granted.packet_bytes.is_none_or(|most| self.unsent.len() - before <= most as usize);
        if !fits {
            self.unsent.truncate(before);
        }
        Ok(fits)
    }

    /// One that has come already.
    pub fn ready_event(&mut self) -> Result<Option<Event>> {
        self.codec.read(&mut self.unread).context(LOST)
    }

    /// Like the next two, it is safe to cancel.
    pub async fn event(&mut self) -> Result<Event> {
        loop {
            match self.ready_event()? {
                Some(event) => return Ok(event),
                None => self.exchange(true).await?,
            }
        }
    }

    /// Returns once all that is queued has been written.
    pub async fn flush(&mut self) -> Result<()> {
        while !self.unsent.is_empty() || !self.is_flushed {
            self.exchange(self.unread.len() < MAX_UNREAD_BYTES).await?;
        }
        Ok(())
    }

    /// Lets messages gather in the socket, and then reads them at once. Says whether any came.
    pub async fn gather(&mut self, pause: Duration) -> Result<bool> {
        let before = self.unread.len();
        tokio::time::sleep(pause).await;
        while self.unread.len() < MAX_UNREAD_BYTES
            && self.exchange(true).now_or_never().transpose()?.is_some()
        {}
        Ok(self.unread.len() > before)
    }

    /// Keeps the connection alive, and what comes for later.
    pub async fn tend(&mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.exchange(self.unread.len() < MAX_UNREAD_BYTES).await {
                return error;
            }
        }
    }

    /// Writes something, reads something or pings.
    async fn exchange(&mut self, may_read: bool) -> Result<()> {
        let seconds =
            self.granted.keep_alive_seconds.filter(|it| *it > 0).unwrap_or(u16::MAX).min(KEEP_ALIVE_SECONDS);
        let Connection {
            codec,
            reader,
            writer,
            tcp,
            has_read,
            unread,
            unsent,
            is_flushed,
            pinged_at,
            heard_at,
            ..
        } = self;
        let pause = Duration::from_secs(seconds.into());
        unread.reserve(READ_BYTES);
        let must_write = !unsent.is_empty() || !*is_flushed;
        if std::mem::take(has_read) && !must_write {
            // Mosquitto holds its last small packets back until TCP has acknowledged those before, which would take 40 ms.
            tcp.set_quickack(true).context(LOST)?;
        }
        let write = async {
            match unsent.is_empty() {
                true => writer.flush().await.map(|()| true),
                false => writer.write_buf(unsent).await.map(|_| false),
            }
        };
        tokio::select! {
            biased;
            written = write, if must_write => *is_flushed = written.context(LOST)?,
            read = reader.read_buf(unread), if may_read => {
                ensure!(read.context(LOST)? > 0, "{LOST}: the broker hung up");
                (*heard_at, *has_read) = (Instant::now(), true);
            }
            () = sleep_until(*pinged_at + pause) => {
                if may_read && *heard_at + pause < *pinged_at {
                    bail!(Silence);
                }
                *pinged_at = Instant::now();
                codec.write(Request::Ping, unsent)?;
            }
        }
        Ok(())
    }
}
