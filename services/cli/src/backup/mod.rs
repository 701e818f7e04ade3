//! `garoa backup` and `garoa restore`.

mod file;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use garoa_nats::{Bus, Changing, Manifest, Restorer};
use garoa_plan::CLOUD;
use garoa_proto::{CopiedRelease, ResumeRequest};

use self::file::{Frame, Reader, Writer};
use crate::admin;
use crate::print::moment;

/// How long a backup waits for an upgrade to be through its steps.
const PATIENCE: Duration = Duration::from_secs(90);
const TRY_AGAIN: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy the cloud's pipelines to a file while they run, with their state, input, results and history
    Backup {
        /// It is replaced only once the new backup is whole
        file: PathBuf,
    },
    /// Fill a cloud that has no pipelines from a backup, and start them
    Restore {
        file: PathBuf,
        /// Only read the file through, and say what it holds. Needs no node
        #[arg(long)]
        check: bool,
    },
}

impl Command {
    pub async fn run(self, server: &str) -> Result<()> {
        match self {
            Command::Backup { file } => back_up(&file, &cloud(server).await?).await,
            Command::Restore { file, check: true } => {
                eprintln!("{} is whole: {}", file.display(), describe(&check(&file)?.0));
                Ok(())
            }
            Command::Restore { file, .. } => restore(&file, server).await,
        }
    }
}

async fn cloud(server: &str) -> Result<Bus> {
    let report = admin::status(server, String::new()).await?;
    // One that went back in time would reuse numbers, and the cloud would drop its new events as copies.
    ensure!(
        report.node == CLOUD,
        "only the cloud is backed up and restored, and this is {}; give --server that",
        report.node
    );
    Bus::connect(&report.nats, "backup").await
}

async fn back_up(path: &Path, bus: &Bus) -> Result<()> {
    let (began, cannot) = (Instant::now(), || format!("cannot write {}", path.display()));
    loop {
        let writer = RefCell::new(Writer::create(path).with_context(cannot)?);
        let manifest = match (garoa_nats::Backup { bus })
            .back_up(&|stream, message| writer.borrow_mut().message(stream, message))
            .await
        {
            Err(error) if error.is::<Changing>() && began.elapsed() < PATIENCE => {
                tokio::time::sleep(TRY_AGAIN).await;
                continue;
            }
            manifest => manifest?,
        };
        // A node that has lost its disk comes back empty, and its nightly backup must not replace the last good one.
        ensure!(
            !manifest.pipelines.is_empty() || !path.exists(),
            "the cloud has no pipelines, so {} is left as it is",
            path.display()
        );
        let what = describe(&manifest);
        let size = writer.into_inner().finish(manifest).with_context(cannot)?;
        eprintln!("wrote {} ({}): {what}", path.display(), ByteSize(size));
        return Ok(());
    }
}

async fn restore(path: &Path, server: &str) -> Result<()> {
    let bus = cloud(server).await?;
    // The connection needs this thread to answer the broker's pings.
    let own_path = path.to_owned();
    let (manifest, releases) = tokio::task::spawn_blocking(move || check(&own_path)).await??;
    let mut manager = admin::connect(server).await?;
    for release in releases {
        let checked = admin::answer(manager.check_release(release).await);
        checked.context(
            "this cloud would not run the backup; it needs the credentials of the one that was backed up",
        )?;
    }
    let what = describe(&manifest);

    let mut restorer = Restorer::begin(&bus, manifest).await?;
    let filled = async {
        let mut reader = Reader::open(path)?;
        while let Frame::Message(stream, message) = reader.next()? {
            restorer.put(&stream, message).await?;
        }
        restorer.finish().await
    };
    filled.await.context("the restore broke off, and can be run again")?;
    let resumed = admin::answer(admin::connect(server).await?.resume(ResumeRequest {}).await);
    resumed.context("all is restored, but the pipelines start only when the node is restarted")?;
    eprintln!("restored {what}");
    Ok(())
}

/// Reads all of the file, so that nothing is written from one that turns out to be damaged.
/// Also gives a release of each pipeline.
fn check(path: &Path) -> Result<(Manifest, Vec<CopiedRelease>)> {
    let (mut reader, mut releases) = (Reader::open(path)?, BTreeMap::new());
    loop {
        match reader.next()? {
            Frame::Message(stream, message) => {
                releases.extend(message.release(&stream).map(|it| (it.pipeline.clone(), it)))
            }
            Frame::End(manifest) => return Ok((manifest, releases.into_values().collect())),
        }
    }
}

fn describe(Manifest { began, pipelines, .. }: &Manifest) -> String {
    let each = Vec::from_iter(pipelines.iter().map(|(name, release)| format!("{name} at release {release}")));
    format!(
        "{}, as of {}",
        if each.is_empty() { "no pipelines".into() } else { each.join(", ") },
        moment(*began)
    )
}
