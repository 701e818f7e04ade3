//! Writes encoded state a piece at a time, so that saving needs no more memory than one piece.

use std::io::{self, Write};

use postcard::ser_flavors::Flavor;
use serde::Serialize;

const PIECE_BYTES: usize = 64 << 10;

/// Writes `header`, then `state`, and then a checksum of both.
pub fn write(header: &[u8], state: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let pieces = Pieces { piece: header.to_vec(), checksum: crc32fast::Hasher::new(), out, outcome: Ok(()) };
    postcard::serialize_with_flavor(state, pieces).expect("all state can be encoded")
}

struct Pieces<'a> {
    piece: Vec<u8>,
    checksum: crc32fast::Hasher,
    out: &'a mut dyn Write,
    /// Nothing more is written after a failure.
    outcome: io::Result<()>,
}

impl Pieces<'_> {
    #[cold]
    fn flush(&mut self) {
        if self.outcome.is_ok() {
            self.checksum.update(&self.piece);
            self.outcome = self.out.write_all(&self.piece);
        }
        self.piece.clear();
    }
}

impl Flavor for Pieces<'_> {
    type Output = io::Result<()>;

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            // Most numbers take one byte, which is not worth a call to copy.
            [byte] => self.piece.push(*byte),
            _ => self.piece.extend_from_slice(bytes),
        }
        if self.piece.len() >= PIECE_BYTES {
            self.flush();
        }
        Ok(())
    }

    fn finalize(mut self) -> postcard::Result<io::Result<()>> {
        self.flush();
        Ok(self.outcome.and_then(|()| self.out.write_all(&self.checksum.finalize().to_le_bytes())))
    }
}
