//! MQTT, in and out. Each version of the protocol has its own packets, and [`Codec`] makes them one.

mod connection;
mod sink;
mod source;
mod v311;
mod v5;

use anyhow::Result;
use bytes::{Bytes, BytesMut};
use garoa_nats::Delivery;

pub use sink::Topic;
pub use source::{end_session, receive};

/// The protocol's own limit. With a lower one, a 3.1.1 broker would send a larger message again
/// for ever, and a version 5 broker would drop it in silence.
const MAX_PACKET_BYTES: usize = (256 << 20) + 4;
const KEEP_ALIVE_SECONDS: u16 = 15;
const SESSION_SECONDS: u32 = 7 * 24 * 60 * 60;

trait Codec: Sync {
    fn write(&self, request: Request, out: &mut BytesMut) -> Result<()>;

    /// Takes the first packet off `unread`, once all of it is there.
    fn read(&self, unread: &mut BytesMut) -> Result<Option<Event>>;
}

/// A packet's id, by which it is answered.
type PacketId = u16;

enum Request<'a> {
    Connect {
        client_id: String,
        login: Option<(String, String)>,
        is_persistent: bool,
    },
    Subscribe {
        id: PacketId,
        filter: String,
        qos: u8,
        wants_retained: bool,
    },
    Unsubscribe {
        id: PacketId,
        filter: String,
    },
    Publish {
        id: PacketId,
        topic: String,
        qos: u8,
        retain: bool,
        result: &'a Delivery,
    },
    Acknowledge(PacketId),
    /// The second step of QoS 2.
    Release(PacketId),
    Ping,
}

enum Event {
    Connected(Granted),
    /// With the QoS that was granted, or why none was.
    Subscribed(Result<u8, String>),
    Message(Message),
    /// The broker has a result at QoS 2, and waits for its release.
    Received(PacketId),
    /// It has taken a result, or has refused it.
    Published(PacketId, Result<(), Refusal>),
    Pong,
    Other,
}

/// What a broker allows a connection. One of 3.1.1 cannot say.
#[derive(Default)]
struct Granted {
    /// Whether it had kept a session for this client.
    has_session: bool,
    session_seconds: Option<u32>,
    keep_alive_seconds: Option<u16>,
    qos: Option<u8>,
    forbids_retain: bool,
    in_flight: Option<u16>,
    packet_bytes: Option<u32>,
}

#[derive(Clone)]
struct Refusal {
    reason: String,
    is_final: bool,
}

struct Message {
    /// What to acknowledge, unless it came at QoS 0.
    id: Option<PacketId>,
    topic: String,
    is_retained: bool,
    payload: Bytes,
    properties: Vec<(String, String)>,
}
