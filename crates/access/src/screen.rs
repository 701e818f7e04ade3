//! Lets through to the broker only what its sender may send.

use garoa_plan::subject;

use crate::frame::{Frame, Message};
use crate::{Rules, Violation};

/// The broker refuses these subjects to those who come through a gate, and tells them so in its own words.
const DENIED: &str = "denied";
/// The broker's own limit, and that of a source with room for headers.
const MAX_PAYLOAD: usize = 8 << 20;
const MAX_CLIENT_PAYLOAD: usize = (1 << 20) + 1024;

impl Rules<'_> {
    /// Adds to `out` what passes of the whole frames that `bytes` begin with, and gives their length.
    pub fn screen(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<usize, Violation> {
        let is_client = self.peer.role.has_token();
        let (mut taken, limit) = (0, if is_client { MAX_CLIENT_PAYLOAD } else { MAX_PAYLOAD });
        while let Some((frame, length)) = Frame::read(&bytes[taken..], limit)? {
            taken += length;
            match frame {
                Frame::Message(message) if is_client => self.pass_event(message, out),
                Frame::Message(message) if !self.may_send(&message) => {}
                Frame::Interest { verb, subject, rest } if !self.may_listen(subject) => {
                    // Brokers and Garoa's own processes say all that interests them, and need no answer.
                    if is_client {
                        Frame::Interest { verb, subject: &format!("{DENIED}.{subject}"), rest }.write(out);
                    }
                }
                frame => frame.write(out),
            }
        }
        Ok(taken)
    }

    fn pass_event(&self, message: Message, out: &mut Vec<u8>) {
        let (headers, denied);
        let message = if self.may_send(&message) {
            headers = own_headers(message.headers, &subject::token(Some(&self.peer.name)));
            Message { headers: &headers, ..message }
        } else {
            denied = format!("{DENIED}.{}", message.subject);
            Message { subject: &denied, reply: None, headers: &[], body: &[], ..message }
        };
        Frame::Message(message).write(out);
    }
}

/// Only the two that a source reads. A stream has one set of message ids, so a sender's are set apart by its name.
fn own_headers(headers: &[u8], sender: &str) -> Vec<u8> {
    let text = String::from_utf8_lossy(headers);
    let own =
        text.lines().filter_map(|line| match line.split_once(':').filter(|_| !line.contains('\r'))? {
            ("Nats-Msg-Id", id) => Some(format!("Nats-Msg-Id: {sender}.{}\r\n", id.trim())),
            ("Garoa-Seq", number) => Some(format!("Garoa-Seq:{number}\r\n")),
            _ => None,
        });
    match String::from_iter(own) {
        own if own.is_empty() => Vec::new(),
        own => format!("NATS/1.0\r\n{own}\r\n").into(),
    }
}
