//! As much of the brokers' protocol as a tunnel needs: where a message ends, and whom it is for.

use memchr::memmem;

use crate::Broken;

/// On a batch that crosses a link: how many events it has.
pub const EVENTS_HEADER: &str = "Garoa-Events";

/// The broker's own limit, with room for the first line.
pub(crate) const MAX_BYTES: usize = (8 << 20) + MAX_LINE_BYTES;
const MAX_LINE_BYTES: usize = 64 << 10;

/// What the first line of a message says.
pub(crate) struct Head<'a> {
    pub verb: &'a str,
    /// Empty if it has none, as is `reply`.
    pub subject: &'a str,
    pub reply: &'a str,
    /// Of the whole message.
    pub length: usize,
    /// Those that have come so far.
    headers: &'a [u8],
}

impl Head<'_> {
    /// `None` until that line is whole.
    pub fn read(bytes: &[u8]) -> Result<Option<Head<'_>>, Broken> {
        let Some(end) = memchr::memchr(b'\n', &bytes[..bytes.len().min(MAX_LINE_BYTES)]) else {
            return if bytes.len() < MAX_LINE_BYTES { Ok(None) } else { Err(Broken::Malformed) };
        };
        // A subject need not be text, and then is nobody's that matters here.
        let words = bytes[..end].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let words = Vec::from_iter(words.map(|word| str::from_utf8(word).unwrap_or_default()));
        let size = |word: &str| word.parse().ok().filter(|it| *it <= MAX_BYTES).ok_or(Broken::Malformed);
        let (between, headers, payload) = match words[..] {
            ["LMSG", _, ref between @ .., total] => (between, 0, size(total)? + 2),
            ["HMSG", _, ref between @ .., headers, total] => (between, size(headers)?, size(total)? + 2),
            _ => (&[][..], 0, 0),
        };
        let (word, rest) = (|at: usize| words.get(at).copied().unwrap_or_default(), &bytes[end + 1..]);
        Ok(Some(Head {
            verb: word(0),
            subject: word(1),
            reply: if let [reply] | ["+", reply, ..] = between { reply } else { "" },
            length: end + 1 + payload,
            headers: &rest[..rest.len().min(headers)],
        }))
    }

    pub fn has_payload(&self) -> bool {
        matches!(self.verb, "LMSG" | "HMSG")
    }

    pub fn events(&self) -> u64 {
        let count = || {
            let value = &self.headers[memmem::find(self.headers, EVENTS_HEADER.as_bytes())?..];
            let value = value.split(|byte| *byte == b'\r').next()?.get(EVENTS_HEADER.len() + 1..)?;
            str::from_utf8(value).ok()?.trim().parse::<u32>().ok()
        };
        count().unwrap_or(0).into()
    }
}
