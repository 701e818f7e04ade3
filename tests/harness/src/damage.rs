//! What power cuts and bad disks do to a node's store.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use tempfile::TempDir;

use crate::Node;

fn last_block(stream: &Path) -> Result<Option<PathBuf>> {
    let number = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".blk")?.parse::<u32>().ok();
    let files = fs::read_dir(stream.join("msgs"))?.flatten().map(|it| it.path());
    Ok(files.filter(|it| number(it).is_some()).max_by_key(number))
}

impl Node {
    pub fn streams_folder(&self) -> PathBuf {
        self.folder().join("node/store/jetstream/$G/streams")
    }

    /// Takes the last bytes off a stream of a node that has stopped.
    pub fn cut_short(&self, stream: &str, bytes: u64) -> Result<()> {
        let block = last_block(&self.streams_folder().join(stream))?.context("it has no messages")?;
        let block = File::options().write(true).open(block)?;
        Ok(block.set_len(block.metadata()?.len().saturating_sub(bytes))?)
    }

    /// The files of some streams of a node that has stopped.
    pub fn copy_streams(&self, streams: &[&str]) -> Result<TempDir> {
        let copy = tempfile::tempdir()?;
        let folders = streams.iter().map(|stream| self.streams_folder().join(stream));
        ensure!(Command::new("cp").arg("-a").args(folders).arg(copy.path()).status()?.success());
        Ok(copy)
    }

    /// The same for all that `pick` wants by their names.
    pub fn copy_streams_if(&self, pick: impl Fn(&str) -> bool) -> Result<TempDir> {
        let names =
            fs::read_dir(self.streams_folder())?.flatten().flat_map(|it| it.file_name().into_string());
        let names = Vec::from_iter(names.filter(|name| pick(name)));
        self.copy_streams(&Vec::from_iter(names.iter().map(String::as_str)))
    }

    /// As if nothing had reached the disk for those streams since.
    pub fn put_back(&self, copy: &TempDir) -> Result<()> {
        for stream in fs::read_dir(copy)?.flatten() {
            let own = self.streams_folder().join(stream.file_name());
            fs::remove_dir_all(&own)?;
            fs::rename(stream.path(), own)?;
        }
        Ok(())
    }

    /// Ends every stream of a node that has stopped in the middle of a message, which was never acknowledged.
    pub fn tear_store(&self) -> Result<()> {
        for stream in fs::read_dir(self.streams_folder())? {
            if let Ok(Some(block)) = last_block(&stream?.path()) {
                let half = Vec::from_iter(fs::read(&block)?.into_iter().take(25));
                File::options().append(true).open(block)?.write_all(&half)?;
            }
        }
        Ok(())
    }

    /// Changes a byte in the last message of each subject with this ending, and says how many there were.
    pub fn corrupt(&self, stream: &str, ending: &str) -> Result<usize> {
        let jetstream = self.jetstream();
        self.block_on(async {
            let stream = jetstream.get_stream(stream).await?;
            let mut subjects: Vec<(String, _)> = stream.info_with_subjects(">").await?.try_collect().await?;
            subjects.retain(|(subject, _)| subject.ends_with(ending));
            for (subject, _) in &subjects {
                // Its version may have retired meanwhile.
                let Ok(message) = stream.get_last_raw_message_by_subject(subject).await else { continue };
                let (mut payload, mut headers) = (message.payload.to_vec(), async_nats::HeaderMap::new());
                *payload.last_mut().context("it is empty")? ^= 1;
                headers.insert("Garoa-Seal", message.headers.get("Garoa-Seal").context("no seal")?.as_str());
                jetstream.publish_with_headers(message.subject, headers, payload.into()).await?.await?;
            }
            Ok(subjects.len())
        })
    }
}
