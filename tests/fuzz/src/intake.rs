//! What a broker passes on to the intake.

use bytes::BytesMut;
use garoa_intake::{Answers, Frame, Queue};

use crate::{Seeds, seeds};

/// Each message that asks for an answer gets exactly one.
pub fn deliveries(bytes: &[u8]) {
    let (mut unread, mut queue) = (BytesMut::from(bytes), Queue::new(Answers::new("p:in:s", "cloud")));
    let mut asked = 0;
    while let Ok(Some(frame)) = Frame::read(&mut unread) {
        if let Frame::Delivery(delivery) = frame {
            asked += usize::from(!delivery.reply.is_empty());
            queue.offer(&delivery.subject, &delivery);
        }
    }
    while let Some(group) = queue.group(0) {
        queue.stored(group, 1, 0);
    }
    // A line that names the subject, and one of JSON.
    assert_eq!(queue.answers.unsent.iter().filter(|byte| **byte == b'\n').count(), 2 * asked);
}

pub fn delivery_seeds() -> Seeds {
    let message = |fields: &str| {
        let headers = format!("NATS/1.0\r\n{fields}\r\n\r\n");
        format!("HMSG .bed%2E7 2 inbox {} {}\r\n{headers}{{}}\r\n", headers.len(), headers.len() + 2)
    };
    let first = message("Nats-Msg-Id: a\r\nGaroa-Seq: 1");
    seeds([
        "INFO {}\r\nPING\r\nMSG .a 3 2\r\n{}\r\nMSG .a 3 inbox 0\r\n\r\n-ERR 'Stale'\r\n",
        &first.repeat(2),
        &(message("Nats-Expected-Last-Msg-Id: a") + &first + &message("Nats-Expected-Stream: other")),
    ])
}
