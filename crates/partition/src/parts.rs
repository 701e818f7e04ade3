//! A checkpoint cut into parts that fit in messages. Each has a checksum, and the **spare** is the XOR of all the
//! others, so any one that is damaged or lost can be made again.

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const PART_BYTES: usize = if cfg!(test) { 16 } else { 512 << 10 };

/// What all parts of one checkpoint say of it, or of one of its layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub rank: (u32, u64),
    /// Tells it from another host's of the same rank.
    pub id: u64,
    pub length: usize,
    /// The id of the layer that follows it.
    pub below: Option<u64>,
}

impl Label {
    /// Without the spare.
    pub fn parts(self) -> usize {
        self.length.div_ceil(PART_BYTES)
    }

    /// The text that goes with a part, and vouches for it.
    pub fn seal(self, part: &[u8]) -> String {
        let Label { rank: (generation, position), id, length, below } = self;
        let below = below.map_or(String::new(), |id| format!(" {id}"));
        let text = format!("{generation} {position} {id} {length}{below}");
        let sum = xxh3_64_with_seed(part, xxh3_64(text.as_bytes()));
        format!("{text} {sum}")
    }

    /// `None` if the seal or the part is damaged.
    pub fn open(seal: &str, part: &[u8]) -> Option<Label> {
        let mut words = seal.rsplit_once(' ')?.0.split(' ');
        let rank = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let (id, length) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let label = Label { rank, id, length, below: words.next().and_then(|id| id.parse().ok()) };
        (label.seal(part) == seal).then_some(label)
    }

    /// Makes a missing part again, in `bytes` that have zeros in its place.
    pub fn mend(bytes: &mut [u8], missing: usize, spare: &[u8]) {
        let mut part = spare.to_vec();
        bytes.chunks(PART_BYTES).for_each(|other| Label::add_to_spare(&mut part, other));
        let gap = bytes.chunks_mut(PART_BYTES).nth(missing).unwrap_or_default();
        gap.iter_mut().zip(part).for_each(|(byte, made)| *byte = made);
    }

    pub fn add_to_spare(spare: &mut Vec<u8>, part: &[u8]) {
        spare.resize(spare.len().max(part.len()), 0);
        spare.iter_mut().zip(part).for_each(|(sum, byte)| *sum ^= byte);
    }

    pub fn cut(bytes: &Bytes) -> impl Iterator<Item = Bytes> {
        bytes.chunks(PART_BYTES).map(|part| bytes.slice_ref(part))
    }

    /// Where the first `parts` end.
    pub fn end_of(self, parts: usize) -> usize {
        self.length.min(parts.saturating_mul(PART_BYTES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_part_can_be_made_again() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in 1..5 * PART_BYTES {
            let (whole, mut spare) = (Bytes::from_iter((0..length).map(|_| rng.u8(..))), Vec::new());
            Label::cut(&whole).for_each(|part| Label::add_to_spare(&mut spare, &part));
            let label = Label { rank: (0, 7), id: 1, length, below: None };
            for missing in 0..label.parts() {
                let mut bytes = whole.to_vec();
                bytes[label.end_of(missing)..label.end_of(missing + 1)].fill(0);
                Label::mend(&mut bytes, missing, &spare);
                assert_eq!(bytes, whole);
            }
        }
    }

    #[test]
    fn a_change_to_a_part_or_its_seal_shows() {
        let label = Label { rank: (2, 7), id: 1, length: 4, below: Some(9) };
        let seal = label.seal(b"part");
        assert_eq!(Label::open(&seal, b"part"), Some(label));
        assert_eq!(Label::open(&seal, b"pare"), None);
        assert_eq!(Label::open(&seal.replacen('7', "8", 1), b"part"), None);
    }
}
