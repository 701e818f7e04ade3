//! A backup's file: a line that names the format, and then one gzip member of MessagePack frames. The last
//! frame is the manifest, and gzip's checksum and length follow it.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use garoa_nats::{Copied, Manifest};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const HEADING: &str = "garoa backup ";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub enum Frame {
    /// With its stream's name.
    Message(String, Copied),
    End(#[serde(with = "as_json")] Manifest),
}

/// The manifest has the streams' settings, in the broker's own terms.
mod as_json {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use super::Manifest;

    pub fn serialize<S: Serializer>(manifest: &Manifest, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&serde_json::to_string(manifest).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Manifest, D::Error> {
        serde_json::from_str(&String::deserialize(from)?).map_err(de::Error::custom)
    }
}

/// Writes a draft, which only its owner can read, beside the file.
pub struct Writer {
    path: PathBuf,
    frames: BufWriter<GzEncoder<NamedTempFile>>,
    failure: Option<rmp_serde::encode::Error>,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Writer> {
        if path.exists() {
            ensure!(path.is_file(), "it is not a file");
            let mut start = Vec::new();
            File::open(path)?.take(HEADING.len() as u64).read_to_end(&mut start)?;
            ensure!(HEADING.as_bytes().starts_with(&start), "it exists, and is not a backup");
        }
        let mut draft = tempfile::Builder::new().prefix(".garoa-backup-").tempfile_in(folder_of(path))?;
        writeln!(draft, "{HEADING}{FORMAT}")?;
        let frames = BufWriter::with_capacity(64 << 10, GzEncoder::new(draft, Compression::fast()));
        Ok(Writer { path: path.to_owned(), frames, failure: None })
    }

    /// A failure is reported by [`Self::finish`].
    pub fn message(&mut self, stream: &str, message: Copied) {
        self.write(&Frame::Message(stream.to_owned(), message));
    }

    fn write(&mut self, frame: &Frame) {
        if self.failure.is_none() {
            self.failure = rmp_serde::encode::write(&mut self.frames, frame).err();
        }
    }

    /// Gives the file's size, once it is on the disk.
    pub fn finish(mut self, manifest: Manifest) -> Result<u64> {
        self.write(&Frame::End(manifest));
        self.failure.map_or(Ok(()), Err)?;
        let draft = self.frames.into_inner().map_err(|error| error.into_error())?.finish()?;
        draft.as_file().sync_all()?;
        let size = draft.persist(&self.path)?.metadata()?.len();
        garoa_credentials::sync_folder_of(&self.path)?;
        Ok(size)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub struct Reader {
    name: String,
    frames: BufReader<GzDecoder<BufReader<File>>>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Reader> {
        let (name, mut line) = (path.display().to_string(), Vec::new());
        let mut file = BufReader::new(File::open(path).with_context(|| format!("cannot read {name}"))?);
        file.by_ref().take(64).read_until(b'\n', &mut line).with_context(|| format!("cannot read {name}"))?;
        let format = str::from_utf8(&line)
            .ok()
            .and_then(|it| it.strip_prefix(HEADING)?.trim_end().parse::<u32>().ok());
        let format = format.with_context(|| format!("{name} is not a Garoa backup"))?;
        ensure!(format == FORMAT, "{name} is in format {format}, and this program reads format {FORMAT}");
        Ok(Reader { name, frames: BufReader::new(GzDecoder::new(file)) })
    }

    /// Gives the end only if all before it is as it was written.
    pub fn next(&mut self) -> Result<Frame> {
        let frame = rmp_serde::from_read(&mut self.frames).map_err(anyhow::Error::from).and_then(|frame| {
            ensure!(
                matches!(frame, Frame::Message(..)) || self.frames.fill_buf()?.is_empty(),
                "more follows its end"
            );
            Ok(frame)
        });
        frame.map_err(|error| {
            let is_short = |it: &std::io::Error| it.kind() == ErrorKind::UnexpectedEof;
            match error.chain().any(|cause| cause.downcast_ref().is_some_and(is_short)) {
                true => anyhow!("{} is cut short", self.name),
                false => anyhow!("{} is damaged: {error}", self.name),
            }
        })
    }
}
