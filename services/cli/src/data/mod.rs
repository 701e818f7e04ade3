//! Turns data files into one sequence of events, for any number of sources.

mod files;
mod options;

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use garoa_input::{Form, Layout, Sorter};
use garoa_partition::{FAR_AHEAD, Time};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};

pub use self::files::list;
use self::files::{Reader, size};
pub use self::options::{Options, Source};
use crate::progress;

/// Events past this wait in temporary files.
const MEMORY_BYTES: usize = 64 << 20;

pub struct Input {
    pub layout: Layout,
    pub files: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Event<'a> {
    /// Which of the inputs it is from.
    pub input: usize,
    pub sender: Option<&'a str>,
    /// Its own time, unless a source would refuse that.
    pub time: Option<Time>,
    pub form: Form,
    #[serde(serialize_with = "as_bytes")]
    pub payload: &'a [u8],
}

pub enum Data {
    /// Read to the end, so that a file that cannot be read stops it all before it begins.
    Loaded { events: Sorter<File>, count: u64, start: Option<Time> },
    /// A pipe, whose events go on as they come.
    Live(Box<Input>),
}

impl Data {
    /// A pipe that is the only input stays live, if it `may_be_live`.
    pub fn open(mut inputs: Vec<Input>, options: &Options, may_be_live: bool) -> Result<Data> {
        let sizes = Vec::from_iter(inputs.iter().flat_map(|input| &input.files).map(|file| size(file)));
        if may_be_live && sizes == [None] {
            return Ok(Data::Live(inputs.remove(0).into()));
        }
        let mut reader = Reader::new(progress::bytes(sizes.into_iter().sum()));
        let (mut events, mut count, mut start) = (Sorter::new(MEMORY_BYTES, tempfile::tempfile), 0, None);
        let mut unordered = None;
        inputs.iter_mut().for_each(|input| input.layout.is_parallel = true);
        let now = garoa_nats::now();
        for (index, Input { layout, files }) in inputs.iter().enumerate() {
            for file in files {
                // An event with no time stays behind the one before it, and files with none come first, after the tables.
                let mut place =
                    Time::MIN + Time::from(layout.schema().index_of(garoa_input::DELETED).is_none());
                reader.read(file, layout, |event| {
                    let event = Event::new(index, event, now);
                    if let Some(time) = event.time.filter(|_| !options.keep_order) {
                        unordered = unordered.or((time < place).then_some(file));
                        (place, start) = (time, Some(time.min(start.unwrap_or(time))));
                    }
                    count += 1;
                    let write = |out: &mut Vec<u8>| drop(postcard::to_io(&event, out));
                    events.push(place, write).context("cannot write a temporary file; TMPDIR says where")
                })?;
            }
        }
        reader.finish();
        if let Some(file) = unordered {
            eprintln!(
                "note: {} is not in time order, so it is sorted; --keep-order leaves it",
                file.display()
            );
        }
        Ok(Data::Loaded { events, count, start })
    }

    pub fn count(&self) -> Option<u64> {
        if let Data::Loaded { count, .. } = self { Some(*count) } else { None }
    }

    /// The earliest time, if the events have been put in time order.
    pub fn start(&self) -> Option<Time> {
        if let Data::Loaded { start, .. } = self { *start } else { None }
    }

    pub fn drain(self, mut each: impl FnMut(Event) -> Result<()>) -> Result<()> {
        match self {
            Data::Loaded { events, .. } => events.drain(|record| each(postcard::from_bytes(record)?)),
            Data::Live(input) => {
                let Input { layout, files } = *input;
                let mut reader = Reader::new(ProgressBar::hidden());
                reader.read(&files[0], &layout, |event| each(Event::new(0, event, garoa_nats::now())))?;
                reader.finish();
                Ok(())
            }
        }
    }
}

impl<'a> Event<'a> {
    fn new(input: usize, event: garoa_input::Event<'a>, now: Time) -> Event<'a> {
        let garoa_input::Event { payload, form, sender, time, .. } = event;
        // Nothing should wait for a time that is plainly wrong, or hurry a clock to it.
        Event { input, sender, time: time.filter(|time| *time <= now + FAR_AHEAD), form, payload }
    }
}

/// Rather than one by one.
fn as_bytes<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}
