//! What a sender asks of a source.

use bytes::Bytes;
use garoa_input::{MAX_MESSAGE_BYTES, inflate};
use garoa_plan::subject;
use garoa_proto::{Message, Published};

use crate::{Delivery, Refusal, ids};

/// What a message may have besides its events.
const HEADER_BYTES: usize = 1024;

#[derive(Debug)]
pub struct Request {
    pub message: Message,
    pub(crate) reply: Bytes,
    /// From `Nats-Expected-Last-Msg-Id`: it is refused unless the message with this id has been stored.
    pub(crate) follows: Option<ids::Id>,
    pub(crate) part: Part,
    /// For a part with no id of its own: its bundle's. Only the last such part is stored with that.
    shared_id: Option<ids::Id>,
}

/// Garoa's own gateway and bridges send many messages, of any senders, as one **bundle**. It is stored whole, and has one answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    Whole,
    OfBundle,
    LastOfBundle,
}

/// This header says that the payload is a [`Published`], whose ids are yet to be hashed. No gate lets a client's through.
pub const BUNDLE: &str = "Garoa-Bundle";

fn fields(headers: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    headers.split(|byte| *byte == b'\n').skip(1).filter_map(|line| {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        Some((name, value[1..].trim_ascii()))
    })
}

/// From headers as they are on the wire.
pub fn header<'a>(headers: &'a [u8], name: &str) -> Option<&'a [u8]> {
    fields(headers).find(|(own, _)| *own == name.as_bytes()).map(|(_, value)| value)
}

impl Request {
    /// `sender` is the end of its subject.
    pub fn new(sender: &[u8], Delivery { reply, headers, payload, .. }: &Delivery) -> Request {
        let id = |name| header(headers, name).filter(|it| !it.is_empty()).map(ids::hash);
        let message = Message {
            sender: subject::text(&String::from_utf8_lossy(sender.strip_prefix(b".").unwrap_or(sender))),
            sender_sequence: header(headers, "Garoa-Seq").map(|it| String::from_utf8_lossy(it).into_owned()),
            id: id("Nats-Msg-Id").map(|id| Bytes::copy_from_slice(&id)).unwrap_or_default(),
            // The source sets aside what cannot be unpacked.
            payload: inflate(payload).unwrap_or_else(|_| payload.clone()),
        };
        Request {
            message,
            reply: reply.clone(),
            follows: id("Nats-Expected-Last-Msg-Id"),
            part: Part::Whole,
            shared_id: None,
        }
    }

    /// `None` unless it is a bundle. The source sets aside one that cannot be read.
    pub(crate) fn unbundle(Delivery { reply, headers, payload, .. }: &Delivery) -> Option<Vec<Request>> {
        let Published { messages } =
            header(headers, BUNDLE).and_then(|_| prost::Message::decode(payload.clone()).ok())?;
        let last = messages.len().checked_sub(1)?;
        let shared = header(headers, "Nats-Msg-Id").map(ids::hash);
        let bearer = messages.iter().rposition(|it| it.id.is_empty());
        let stored_id = |at, id: &[u8]| match id {
            [] => shared.filter(|_| Some(at) == bearer),
            own => Some(ids::hash(own)),
        };
        let request = |(at, message): (usize, Message)| Request {
            shared_id: shared.filter(|_| message.id.is_empty()),
            message: Message {
                id: stored_id(at, &message.id).map(|id| Bytes::copy_from_slice(&id)).unwrap_or_default(),
                ..message
            },
            reply: reply.clone(),
            follows: None,
            part: if at == last { Part::LastOfBundle } else { Part::OfBundle },
        };
        Some(messages.into_iter().enumerate().map(request).collect())
    }

    /// To store it without a condition that it sets would be to lie to its sender.
    pub(crate) fn check(Delivery { headers, payload, .. }: &Delivery, stream: &str) -> Result<(), Refusal> {
        if headers.len() + payload.len() > MAX_MESSAGE_BYTES + HEADER_BYTES {
            return Err(Refusal::too_large());
        }
        fields(headers).try_for_each(|(name, value)| match name {
            b"Nats-Expected-Stream" if value != stream.as_bytes() => Err(Refusal::other_stream()),
            b"Nats-Expected-Last-Sequence" | b"Nats-Expected-Last-Subject-Sequence" | b"Nats-Batch-Id" => {
                Err(Refusal::unsupported(&String::from_utf8_lossy(name)))
            }
            _ => Ok(()),
        })
    }

    pub(crate) fn id(&self) -> Option<ids::Id> {
        self.message.id[..].try_into().ok().or(self.shared_id)
    }

    /// With what it takes to keep one, so that empty messages fill a queue too.
    pub(crate) fn size(&self) -> usize {
        let Message { sender, sender_sequence, payload, .. } = &self.message;
        let texts = [sender, sender_sequence].into_iter().flatten().map(String::len);
        size_of::<Request>() + self.reply.len() + payload.len() + texts.sum::<usize>()
    }
}
