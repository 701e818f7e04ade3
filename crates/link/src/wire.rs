//! What crosses the link: records, in one DEFLATE stream each way, which is flushed after each flight.

use std::io::Write;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::Compression;
use flate2::write::{DeflateDecoder, DeflateEncoder};

use crate::Broken;

/// A line of the brokers' is never cut, and nothing else is longer.
pub(crate) const MAX_PART_BYTES: usize = 64 << 10;

const ACK: u8 = 0;
const END_OF_FLIGHT: u8 = 1;
const PART: u8 = 2;
const LAST_PART: u8 = 3;
/// The kind, the id and the length.
const PART_HEAD_BYTES: usize = 9;

pub(crate) enum Record {
    /// The oldest flight that had none has arrived.
    Ack,
    EndOfFlight,
    /// Of a message. One that is whole has the id 0.
    Part {
        id: u32,
        is_last: bool,
        bytes: Bytes,
    },
}

impl Record {
    pub fn payload_bytes(&self) -> usize {
        if let Record::Part { bytes, .. } = self { bytes.len() } else { 0 }
    }
}

pub(crate) struct Encoder(DeflateEncoder<Vec<u8>>);

impl Default for Encoder {
    fn default() -> Encoder {
        Encoder(DeflateEncoder::new(Vec::new(), Compression::default()))
    }
}

impl Encoder {
    pub fn encode(&mut self, records: impl IntoIterator<Item = Record>) -> Bytes {
        let mut plain = Vec::new();
        for record in records {
            match record {
                Record::Ack => plain.put_u8(ACK),
                Record::EndOfFlight => plain.put_u8(END_OF_FLIGHT),
                Record::Part { id, is_last, bytes } => {
                    plain.put_u8(if is_last { LAST_PART } else { PART });
                    plain.put_u32(id);
                    plain.put_u32(bytes.len() as u32);
                    plain.put(bytes);
                }
            }
        }
        self.0.write_all(&plain).and_then(|()| self.0.flush()).expect("writing to a vector cannot fail");
        std::mem::take(self.0.get_mut()).into()
    }
}

/// Packs some bytes that are like events, and says how many. Timing this shows what a link costs on this machine.
pub fn pack_sample() -> usize {
    let reading =
        |n: u32| [&b"bed-7\x12\x20"[..], &n.to_le_bytes(), &f64::from(n).sqrt().to_le_bytes()].concat();
    let bytes = Bytes::from_iter((0..3000).flat_map(reading));
    std::hint::black_box(Encoder::default().encode([Record::Part {
        id: 0,
        is_last: true,
        bytes: bytes.clone(),
    }]));
    bytes.len()
}

pub(crate) struct Decoder {
    inflater: DeflateDecoder<Vec<u8>>,
    plain: BytesMut,
}

impl Default for Decoder {
    fn default() -> Decoder {
        Decoder { inflater: DeflateDecoder::new(Vec::new()), plain: BytesMut::new() }
    }
}

impl Decoder {
    /// They may grow a thousandfold.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Broken> {
        self.inflater.write_all(bytes).and_then(|()| self.inflater.flush()).map_err(|_| Broken::Malformed)?;
        self.plain.extend_from_slice(&std::mem::take(self.inflater.get_mut()));
        Ok(())
    }

    pub fn next(&mut self) -> Result<Option<Record>, Broken> {
        let (record, length) = match self.plain[..] {
            [ACK, ..] => (Record::Ack, 1),
            [END_OF_FLIGHT, ..] => (Record::EndOfFlight, 1),
            [kind @ (PART | LAST_PART), ref rest @ ..] if rest.len() + 1 >= PART_HEAD_BYTES => {
                let mut rest = rest;
                let (id, length) = (rest.get_u32(), rest.get_u32() as usize);
                if length > MAX_PART_BYTES {
                    return Err(Broken::Malformed);
                }
                let Some(bytes) = rest.get(..length).map(Bytes::copy_from_slice) else { return Ok(None) };
                (Record::Part { id, is_last: kind == LAST_PART, bytes }, PART_HEAD_BYTES + length)
            }
            [] | [PART | LAST_PART, ..] => return Ok(None),
            _ => return Err(Broken::Malformed),
        };
        self.plain.advance(length);
        Ok(Some(record))
    }
}
