//! The loop around one end of a [`Tunnel`].
//!
//! The node above offers it in its broker's greeting, and the node below takes the offer up with its first line. With a
//! node that does neither, the brokers talk directly.

use std::io;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use bytes::{Buf, Bytes};
use garoa_link::{TICK, Tunnel};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

/// A field of the greeting, which gives the tunnel's format.
pub const OFFER: &str = "garoa_tunnel";
pub const FORMAT: u32 = 1;
pub const ACCEPTANCE: &[u8] = b"TUNNEL 1\r\n";

const BUFFER: usize = 16 << 10;
const LAST_WORDS_WITHIN: Duration = Duration::from_millis(500);

pub trait Wire: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Wire for T {}

/// Gives `near` what looks like a direct connection to the other broker, until either side ends or `stop` does.
/// `look` is called at every tick, and at the end.
pub async fn carry<F: Future<Output = Result<()>>>(
    mut tunnel: Tunnel,
    link: impl Wire,
    near: impl FnOnce(DuplexStream) -> F,
    stop: impl Future,
    mut look: impl FnMut(&mut Tunnel),
) -> Result<()> {
    let (own, given) = duplex(4 * BUFFER);
    let mut far = pin!(async {
        let (mut own, mut link, mut unsent) = (own, link, Bytes::new());
        let began = Instant::now();
        let outcome = tokio::select! {
            outcome = pump(&mut tunnel, began, (&mut link, &mut unsent), &mut own, &mut look) => outcome,
            _ = stop => Ok(()),
        };
        tunnel.close();
        // A broker says why it hangs up.
        let last = [unsent, tunnel.transmit(began.elapsed())].concat();
        look(&mut tunnel);
        let to_link = async { link.write_all(&last).await.and(link.flush().await) };
        timeout(LAST_WORDS_WITHIN, async { tokio::join!(own.write_all(&tunnel.to_broker), to_link) })
            .await
            .ok();
        outcome
    });
    let mut near = pin!(near(given));
    tokio::select! {
        outcome = &mut far => outcome.and(timeout(LAST_WORDS_WITHIN, near).await.unwrap_or(Ok(()))),
        outcome = &mut near => outcome.and(far.await),
    }
}

async fn pump(
    tunnel: &mut Tunnel,
    began: Instant,
    (link, unsent): (impl Wire, &mut Bytes),
    broker: impl Wire,
    look: &mut impl FnMut(&mut Tunnel),
) -> Result<()> {
    let ((mut from_link, mut to_link), (mut from_broker, mut to_broker)) = (split(link), split(broker));
    let (mut theirs, mut ours, mut is_flushed) = (vec![0; BUFFER], vec![0; 4 * BUFFER], true);
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        if unsent.is_empty() {
            *unsent = tunnel.transmit(began.elapsed());
        }
        tokio::select! {
            read = from_link.read(&mut theirs), if tunnel.to_broker.len() < 4 * BUFFER => match read? {
                0 => return Ok(()),
                length => tunnel.hear_link(began.elapsed(), &theirs[..length])?,
            },
            read = from_broker.read(&mut ours), if tunnel.has_room() => match read? {
                0 => return Ok(()),
                length => tunnel.hear_broker(&ours[..length])?,
            },
            written = write_or_flush(&mut to_link, unsent), if !unsent.is_empty() || !is_flushed => {
                is_flushed = unsent.is_empty();
                unsent.advance(written?);
            }
            written = to_broker.write(&tunnel.to_broker), if !tunnel.to_broker.is_empty() => {
                tunnel.to_broker.advance(written?);
            }
            _ = ticks.tick() => {
                tunnel.tick()?;
                look(tunnel);
            }
        }
    }
}

async fn write_or_flush(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<usize> {
    if bytes.is_empty() { to.flush().await.map(|()| 0) } else { to.write(bytes).await }
}
