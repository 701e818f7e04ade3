//! Runs the retained input through the current release, and says how that may differ from what happened.

use anyhow::{Context, Result};
use garoa_partition::{Content, Inquiry, Sought, Stage, Time};
use garoa_plan::{Layer, Operator, ReleaseNo, plan_in_one_process};
use garoa_proto::record;

use crate::diff::Retained;
use crate::inspect::target::Target;
use crate::print::moment;

#[derive(Default)]
pub struct Rerun {
    /// Empty if there was no replay.
    pub stages: Vec<Stage>,
    pub near: Vec<String>,
    /// When the retained input begins.
    pub since: Option<Time>,
    pub forgotten_at: Option<Time>,
    /// Whether a source is on another node.
    pub is_partial: bool,
    pub notes: Vec<String>,
}

pub async fn run(
    target: &Target,
    path: &[&Operator],
    sought: Option<&Sought>,
    limit: usize,
) -> Result<Rerun> {
    let (Target { bus, release, operator, .. }, pipeline) = (target, target.pipeline());
    let (mut replayed, mut sources) = (Rerun::default(), Vec::new());
    for source in path.iter().copied().filter(|it| it.source().is_some()) {
        if target.log(source, 0).exists().await? {
            sources.push(source);
        } else {
            replayed.is_partial = true;
            replayed
                .notes
                .push(format!("the events of a source were not replayed: {}", target.elsewhere(source)));
        }
    }
    let Some(first) = sources.first() else { return Ok(replayed) };
    if first.layer != Layer::Cloud && operator.layer != first.layer {
        replayed
            .notes
            .push(format!("`{}` also gets events from other nodes, which the replay lacks", operator.name));
    }
    let whole = bus.records(pipeline).release_with_modules(release.number, None).await;
    let whole = whole
        .context("the replay needs every module of the release, and a node has only those that it runs")?;
    let flat = plan_in_one_process(whole.context("the pipeline has been removed")?.text())?.release;
    let mut inquiry = Inquiry::new(flat, &operator.name, sought.cloned())?;

    let now = garoa_nats::now();
    let mut retained = Retained::of(bus, pipeline, sources).await?;
    for (source, count) in retained.expired() {
        replayed.notes.push(format!(
            "the first {count} entries of `{source}` have expired. The replay starts after them with empty state, and \
             `garoa state` has the real one"
        ));
    }
    while let Some((source, time, content)) = retained.next().await? {
        replayed.since.get_or_insert(time);
        match content {
            Content::Messages(all) => all.into_iter().for_each(|message| inquiry.send(source, time, message)),
            Content::Record(record::Body::Forget(forget)) => {
                if sought.is_some_and(|it| it.key == forget.key) {
                    replayed.forgotten_at = Some(time);
                }
                inquiry.forget(time, forget);
            }
            Content::Record(record::Body::Resent(_)) => {
                replayed.note_once("dead letters were sent again, and the replay leaves those out")
            }
            _ => {}
        }
    }
    inquiry.advance(now);

    if release.number > ReleaseNo(1) && replayed.since.is_some_and(|since| since < release.terms.time) {
        replayed.notes.push(format!(
            "release {} was made at {}. The replay judges all events by it, but earlier ones met other rules",
            release.number,
            moment(release.terms.time)
        ));
    }
    replayed.notes.extend(
        replayed
            .forgotten_at
            .map(|at| format!("the key was forgotten at {}, so only later events count", moment(at))),
    );
    Ok(Rerun { stages: inquiry.stages(limit), near: inquiry.near(), ..replayed })
}

impl Rerun {
    fn note_once(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.to_owned());
        }
    }
}
