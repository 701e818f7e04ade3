//! What a broker says to a subscriber.
//!
//! A broker passes on subjects and headers that are not UTF-8, as devices do send them. The client library hangs up on
//! those, and every other sender's messages would be lost with the connection.

use bytes::{Buf, Bytes, BytesMut};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the broker said {0:?}")]
pub struct Malformed(String);

#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    Delivery(Delivery),
    Ping,
    /// Any other line.
    Other(Bytes),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    pub subscription: u64,
    pub subject: Bytes,
    /// Empty if the sender wants no answer.
    pub reply: Bytes,
    pub headers: Bytes,
    pub payload: Bytes,
}

impl Frame {
    /// Takes the first frame off `unread`, once all of it is there.
    pub fn read(unread: &mut BytesMut) -> Result<Option<Frame>, Malformed> {
        let Some(start) = memchr::memchr(b'\n', unread).map(|end| end + 1) else { return Ok(None) };
        let sizes = match unread[0] {
            b'M' => 1,
            b'H' => 2,
            _ => {
                let line = unread.split_to(start).freeze();
                return Ok(Some(if line.starts_with(b"PING") { Frame::Ping } else { Frame::Other(line) }));
            }
        };
        let line = &unread[..start];
        let malformed = || Malformed(String::from_utf8_lossy(line).into_owned());
        let (subscription, head, total) = numbers(line, sizes).ok_or_else(malformed)?;
        if unread.len() - start < total.saturating_add(2) {
            return Ok(None);
        }
        let mut payload = unread.split_to(start + total).freeze();
        unread.advance(2);
        let (line, headers) = (payload.split_to(start), payload.split_to(head));
        let mut words = words(&line).skip(1);
        let subject = line.slice_ref(words.next().unwrap_or_default());
        let reply = words.nth(1).filter(|_| words.count() == sizes).unwrap_or_default();
        let reply = line.slice_ref(reply);
        Ok(Some(Frame::Delivery(Delivery { subscription, subject, reply, headers, payload })))
    }
}

/// Only at spaces, since a subject may hold any other character that looks like one.
fn words(line: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    line.trim_ascii_end().split(|byte| *byte == b' ').filter(|word| !word.is_empty())
}

/// The subscription, the size of the headers and the whole size, from `MSG subject sid [reply] [head] total`.
fn numbers(line: &[u8], sizes: usize) -> Option<(u64, usize, usize)> {
    let number = |word: Option<&[u8]>| str::from_utf8(word?).ok()?.parse::<usize>().ok();
    let mut words = words(line);
    let (subscription, total) = (number(words.nth(2))?, number(words.next_back())?);
    let head = if sizes == 2 { number(words.next_back())? } else { 0 };
    (head <= total).then_some((subscription as u64, head, total))
}
