//! One end of a tunnel, between a broker and the link. Both ends are alike.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::AddAssign;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use crate::interest::Device;
use crate::lanes::{Lanes, Receipt};
use crate::message::{self, Head};
use crate::notice::{self, Waiting};
use crate::window::Window;
use crate::wire::{Decoder, Encoder, MAX_PART_BYTES, Record};
use crate::{Broken, RoundTrip};

/// Silence is counted in ticks rather than by the clock, so that a node which was itself held up does not blame the other.
pub const TICK: Duration = Duration::from_millis(500);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// On a quick link, and for the broker.
const PATIENCE: Duration = Duration::from_secs(3);
/// With this much waiting, the broker keeps the rest.
const QUEUE_BYTES: usize = 16 << 20;
/// What the other end can have begun, counting something for the upkeep of each message.
const BEGUN_BYTES: usize = 2 * (QUEUE_BYTES + message::MAX_BYTES);
const UPKEEP_BYTES: usize = 64;
const FLIGHTS_IN_A_WINDOW: usize = 3;
const MOST_HEARTBEATS: usize = 64;
const PING: &[u8] = b"PING\r\n";
const PONG: &[u8] = b"PONG\r\n";

/// What has crossed. The bytes are compressed, and lack what TLS and TCP add.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// Either way.
    pub events: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Usage) {
        self.sent_bytes += more.sent_bytes;
        self.received_bytes += more.received_bytes;
        self.events = self.events.saturating_add(more.events);
    }
}

/// What is sent at once, and acknowledged as one.
struct Flight {
    left_at: Duration,
    bytes: usize,
    receipts: Vec<Receipt>,
}

#[derive(Default)]
pub struct Tunnel {
    /// The caller takes from the front what it has written there.
    pub to_broker: BytesMut,
    from_broker: BytesMut,
    lanes: Lanes,
    encoder: Encoder,
    window: Window,
    flights: VecDeque<Flight>,
    /// How many times smaller the last full flight became.
    shrinkage: usize,
    decoder: Decoder,
    /// The messages of which only some parts have come.
    begun: HashMap<u32, Vec<u8>>,
    begun_bytes: usize,
    acks_due: usize,
    waiting: Waiting,
    round_trip: RoundTrip,
    /// Since the last flight, the other end's last byte, and the broker's.
    idleness: Duration,
    silence: Duration,
    broker_silence: Duration,
    /// A broker takes nothing before the other's greeting.
    is_greeted: bool,
    usage: Usage,
    /// The other node, once it has said that it is one.
    device: Option<Device>,
    is_guarded: bool,
}

impl Tunnel {
    /// `is_guarded` if the nodes have credentials.
    pub fn new(is_guarded: bool) -> Tunnel {
        Tunnel { is_guarded, ..Tunnel::default() }
    }

    pub fn has_room(&self) -> bool {
        self.lanes.bytes() < QUEUE_BYTES
    }

    /// Whether there is more to send than the link takes.
    pub fn is_congested(&self) -> bool {
        self.lanes.bytes() > 0
    }

    pub fn round_trip(&self) -> RoundTrip {
        self.round_trip
    }

    /// How long the other end may be silent. It gives this end about as long.
    pub fn patience(&self) -> Duration {
        PATIENCE + self.round_trip.slack()
    }

    /// Since the last call.
    pub fn take_usage(&mut self) -> Usage {
        std::mem::take(&mut self.usage)
    }

    pub fn hear_broker(&mut self, bytes: &[u8]) -> Result<(), Broken> {
        self.broker_silence = Duration::ZERO;
        self.from_broker.extend_from_slice(bytes);
        while let Some(head) = Head::read(&self.from_broker)?.filter(|it| it.length <= self.from_broker.len())
        {
            let length = head.length;
            let message = Bytes::copy_from_slice(&self.from_broker[..length]);
            match head.verb {
                "PING" => self.to_broker.extend_from_slice(PONG),
                "PONG" => {}
                "LS+" | "LS-"
                    if self
                        .device
                        .as_ref()
                        .is_some_and(|it| !it.has_use_for(head.subject, self.is_guarded)) => {}
                _ if head.has_payload() => {
                    let asker = Some(head.reply).filter(|it| notice::is_wanted(it));
                    asker.inspect(|inbox| self.waiting.asks(inbox));
                    let receipt = Receipt { asker: asker.map(str::to_owned), events: head.events() };
                    self.lanes.push(head.subject, message, receipt);
                }
                _ => self.lanes.push_control(message),
            }
            // Anew, so that one large message does not keep its room.
            let rest = self.from_broker.split_off(length);
            self.from_broker = if length > MAX_PART_BYTES { rest[..].into() } else { rest };
        }
        Ok(())
    }

    pub fn hear_link(&mut self, now: Duration, bytes: &[u8]) -> Result<(), Broken> {
        self.silence = Duration::ZERO;
        self.usage.received_bytes += bytes.len() as u64;
        self.decoder.feed(bytes)?;
        while let Some(record) = self.decoder.next()? {
            match record {
                Record::Ack => self.acknowledged(now)?,
                Record::EndOfFlight => self.acks_due += 1,
                Record::Part { id: 0, bytes, .. } => self.deliver(&bytes)?,
                Record::Part { id, is_last, bytes } => self.assemble(id, is_last, &bytes)?,
            }
        }
        Ok(())
    }

    fn acknowledged(&mut self, now: Duration) -> Result<(), Broken> {
        let Flight { left_at, bytes, receipts } = self.flights.pop_front().ok_or(Broken::Malformed)?;
        self.round_trip.note(now - left_at);
        self.window.acknowledged(bytes, now - left_at);
        for Receipt { asker, events } in receipts {
            asker.inspect(|inbox| self.waiting.listens(inbox));
            self.usage.events += events;
        }
        Ok(())
    }

    fn assemble(&mut self, id: u32, is_last: bool, part: &[u8]) -> Result<(), Broken> {
        let message = self.begun.entry(id).or_insert_with(|| {
            self.begun_bytes += UPKEEP_BYTES;
            Vec::new()
        });
        message.extend_from_slice(part);
        self.begun_bytes += part.len();
        if self.begun_bytes > BEGUN_BYTES {
            return Err(Broken::Malformed);
        }
        let Some(message) = is_last.then(|| self.begun.remove(&id)).flatten() else { return Ok(()) };
        self.begun_bytes -= message.len() + UPKEEP_BYTES;
        self.deliver(&message)
    }

    fn deliver(&mut self, message: &[u8]) -> Result<(), Broken> {
        let head = Head::read(message)?.filter(|it| it.length == message.len()).ok_or(Broken::Malformed)?;
        if notice::is_wanted(head.subject) {
            match head.verb {
                "LS-" => self.lanes.abandon(head.subject),
                _ if head.has_payload() => self.waiting.listens(head.subject),
                _ => {}
            }
        }
        if head.verb == "CONNECT" {
            self.device = Device::greeting(message);
        }
        self.usage.events += head.events();
        self.to_broker.extend_from_slice(message);
        self.is_greeted = true;
        Ok(())
    }

    /// What to write to the link next, which may be nothing.
    pub fn transmit(&mut self, now: Duration) -> Bytes {
        let room = (self.window.size() / FLIGHTS_IN_A_WINDOW * self.shrinkage.max(1)).min(MAX_PART_BYTES);
        let (parts, receipts) =
            if self.window.is_open() { self.lanes.take(room) } else { Default::default() };
        let plain_bytes: usize = parts.iter().map(Record::payload_bytes).sum();
        let is_flight =
            plain_bytes > 0 || (self.idleness >= HEARTBEAT && self.flights.len() < MOST_HEARTBEATS);
        if !is_flight && self.acks_due == 0 {
            return Bytes::new();
        }
        let acks = (0..std::mem::take(&mut self.acks_due)).map(|_| Record::Ack);
        let encoded = self.encoder.encode(acks.chain(parts).chain(is_flight.then_some(Record::EndOfFlight)));
        self.usage.sent_bytes += encoded.len() as u64;
        if plain_bytes >= room {
            self.shrinkage = plain_bytes / encoded.len();
        }
        if is_flight {
            self.idleness = Duration::ZERO;
            self.window.sent(encoded.len());
            self.flights.push_back(Flight { left_at: now, bytes: encoded.len(), receipts });
        }
        encoded
    }

    /// Call it every [`TICK`].
    pub fn tick(&mut self) -> Result<(), Broken> {
        if self.silence >= self.patience() {
            return Err(Broken::Silent);
        }
        if self.silence.is_zero() {
            self.waiting.age();
        }
        self.notify(notice::COMING, self.silence > HEARTBEAT);
        self.silence += TICK;
        self.idleness += TICK;
        if self.is_greeted { self.watch_broker() } else { Ok(()) }
    }

    fn watch_broker(&mut self) -> Result<(), Broken> {
        if !self.has_room() {
            // Its pings are behind what is not being read.
            self.to_broker.extend_from_slice(PONG);
            return Ok(());
        }
        self.broker_silence += TICK;
        if self.broker_silence > HEARTBEAT {
            self.to_broker.extend_from_slice(PING);
        }
        if self.broker_silence > HEARTBEAT + PATIENCE { Err(Broken::BrokerSilent) } else { Ok(()) }
    }

    /// Leaves the last notices for the broker.
    pub fn close(&mut self) {
        self.notify(notice::CUT_OFF, true);
    }

    /// While the link stalls, something may be held up for any inbox.
    fn notify(&mut self, status: u16, is_stalled: bool) {
        let arriving = self.begun.values().filter_map(|begun| Some(Head::read(begun).ok()??.subject));
        let mut inboxes = BTreeSet::from_iter(arriving.filter(|it| notice::is_wanted(it)));
        inboxes.extend(self.waiting.asking().chain(self.waiting.listening().filter(|_| is_stalled)));
        for inbox in inboxes.into_iter().filter(|_| self.is_greeted) {
            self.to_broker.extend_from_slice(notice::write(inbox, status).as_bytes());
        }
    }
}
