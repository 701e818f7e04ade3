//! Bytes to text, for every file that people write.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// How a file in another encoding is refused.
pub const NOT_TEXT: &str = "this is not UTF-8 text; save it as UTF-8";

/// A file as UTF-8, with no byte-order mark and `\n` at the end of each line. UTF-16 is known by its mark,
/// and the bytes of any other encoding pass as they are.
pub fn text(file: impl Read) -> impl BufRead {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    BufReader::with_capacity(1 << 16, LineFeeds { inner: decoded, is_after_return: false })
}

/// All of a file's [`text`], unless that is over `limit` bytes.
pub fn read_text(file: impl Read, limit: usize) -> io::Result<String> {
    let refuse = |why: String| io::Error::new(ErrorKind::InvalidData, why);
    let mut bytes = Vec::new();
    if text(file).take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(refuse(format!("it is over the limit of {} KiB", limit / 1024)));
    }
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| refuse(NOT_TEXT.into()))
}

/// What is likely wrong with a TOML file that fails at byte `at`, if it looks right and is not.
pub fn toml_hint(text: &str, at: usize) -> Option<&'static str> {
    let start = text[..text.floor_char_boundary(at)].rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].split(['\n', '#']).next()?;
    let is_odd_space = |c: char| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    let hints = [
        (line.contains(is_odd_space), "the line has a no-break or invisible space; type a plain one"),
        (line.contains(['“', '”', '‘', '’']), "the line has curly quotes; use straight ones"),
        (line.starts_with("```"), "remove the code fence"),
        (line.contains(":\\") && line.contains('"'), "put a path with backslashes in single quotes"),
    ];
    hints.into_iter().find_map(|(applies, hint)| applies.then_some(hint))
}

struct LineFeeds<R> {
    inner: R,
    is_after_return: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.inner.read(buffer)?, 0);
            if !self.is_after_return && !buffer[..read].contains(&b'\r') {
                return Ok(read);
            }
            for at in 0..read {
                let byte = buffer[at];
                if !(std::mem::replace(&mut self.is_after_return, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
