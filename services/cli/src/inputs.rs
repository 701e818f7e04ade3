//! `--input SOURCE=DATA`: data files as the messages that a source would have been sent.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use garoa_event::{Field, Schema, Type};
use garoa_input::{Form, Reading};
use garoa_partition::{Message, Sent, Time};
use garoa_plan::{Operator, Release};

use crate::data::{self, Data, Event};

#[derive(Clone)]
pub struct Input {
    pub source: String,
    pub path: PathBuf,
}

impl std::str::FromStr for Input {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Input, Self::Err> {
        let (source, path) = text.split_once('=').ok_or("expected SOURCE=DATA")?;
        Ok(Input { source: source.into(), path: path.into() })
    }
}

/// All the inputs, merged.
pub struct Messages {
    sources: Vec<String>,
    data: Data,
}

impl Messages {
    /// The data is read once, so all the releases get the same.
    pub fn open(inputs: &[Input], options: &data::Options, releases: &[&Release]) -> Result<Messages> {
        let all = || releases.iter().flat_map(|release| release.sources());
        let mut sources = Vec::new();
        for Input { source: name, .. } in inputs {
            let versions: Vec<_> = all().filter(|it| it.name == *name).collect();
            if versions.is_empty() {
                let known = Vec::from_iter(BTreeSet::from_iter(all().map(|it| it.name.as_str())));
                bail!("the pipeline has no source `{name}`; it has {}", known.join(", "));
            }
            // The first that says most of how to read its files.
            let says = |it: &&&Operator| it.source().map(|it| (it.time.is_some(), it.sender.is_some()));
            let operator = versions.iter().rev().max_by_key(says).unwrap_or(&versions[0]);
            sources.push(data::Source { operator, schema: all_fields(&versions) });
        }
        let mut layouts = options.layouts(&sources)?;
        for (layout, data::Source { operator, .. }) in layouts.iter_mut().zip(&sources) {
            // An event that waits for its turn does so as text.
            layout.wants_readings =
                releases.len() == 1 && operator.source().is_some_and(|it| it.lateness.is_zero());
        }
        let may_be_live = options.keep_order || layouts.iter().all(|layout| layout.time().is_none());
        let with_files = |(layout, input): (_, &Input)| {
            Ok(data::Input { layout, files: data::list(std::slice::from_ref(&input.path))? })
        };
        let files = layouts.into_iter().zip(inputs).map(with_files).collect::<Result<_>>()?;
        let sources = inputs.iter().map(|input| input.source.clone()).collect();
        Ok(Messages { sources, data: Data::open(files, options, may_be_live)? })
    }

    pub fn count(&self) -> Option<u64> {
        self.data.count()
    }

    /// Gives `each` every message with its source and its arrival. Events in time order arrive at their own
    /// times, as they would have live. Others all arrive now.
    pub fn drain(self, mut each: impl FnMut(&str, Time, Sent) -> Result<()>) -> Result<()> {
        let start = self.data.start();
        let mut arrival = start.unwrap_or_else(garoa_nats::now).max(0);
        self.data.drain(|Event { input, sender, time, form, payload }| {
            arrival = start.and(time).map_or(arrival, |time| time.max(arrival));
            let sent = match form {
                Form::Reading => {
                    Sent::Reading(sender, Reading::decode(payload).context("a temporary file is damaged")?)
                }
                _ => {
                    let (sender, payload) = (sender.map(Into::into), Bytes::copy_from_slice(payload));
                    Sent::Message(Message { sender, payload, ..Message::default() })
                }
            };
            each(&self.sources[input], arrival, sent)
        })
    }
}

/// A table must give every column that any version of the source reads.
fn all_fields(versions: &[&Operator]) -> Schema {
    let is_number = |field: &Field| matches!(field.ty, Type::Int | Type::Long | Type::Double);
    let mut fields: Vec<Field> = Vec::new();
    for field in versions.iter().flat_map(|source| source.output.fields()) {
        match fields.iter().find(|known| known.name == field.name) {
            None => fields.push(field.clone()),
            Some(known) if known.ty == field.ty || (is_number(known) && is_number(field)) => {}
            Some(Field { name, ty }) => eprintln!(
                "warning: `{name}` changes from {ty} to {}; both releases get a table's column as {ty}",
                field.ty
            ),
        }
    }
    Schema::new(fields)
}
