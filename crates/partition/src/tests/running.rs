//! One partition at a time: taking over, releases that come ahead, and the loop's decisions.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use garoa_clock::Stamp;
use garoa_plan::{PipelineText, Release, ReleaseNo, Rollout};
use garoa_proto::{Switch, Target, record};

use super::release;
use crate::*;

fn text(sink: &str) -> String {
    format!("name = 'p'\nsource.events.schema = 'pad string'\nsink.{sink}.from = ['events']")
}

fn entry(sequence: u64, content: Content) -> Entry {
    Entry { sequence, epoch: Epoch::default(), time: 0, skew: Some(0), size: 1, content }
}

fn event(bytes: usize) -> Content {
    let payload = format!(r#"{{"pad":"{}"}}"#, "x".repeat(bytes)).into();
    Content::Messages(vec![Message { payload, ..Message::default() }])
}

fn partition(release: &Release, operator: &str) -> Partition {
    let mut partition = Partition::new("p", release.operator(operator).unwrap(), 0);
    partition.learn(release).unwrap();
    partition
}

fn feed(partition: &mut Partition, content: Content) -> Result<(), UnknownRelease> {
    partition.apply(&entry(partition.position() + 1, content))
}

#[test]
fn a_release_that_was_given_ahead_runs_only_once_its_own_digest_is_confirmed() {
    let first = release(&text("old"));
    let [abandoned, committed] = ["abandoned", "committed"].map(|sink| {
        let text = PipelineText { text: text(sink), ..PipelineText::default() };
        garoa_plan::plan(&text, [&first], Default::default()).unwrap().release
    });
    // Any of the three notices may be missed.
    for heard in 0..8 {
        let [has_abandoned, has_committed, is_confirmed] = [1, 2, 4].map(|bit| heard & bit != 0);
        let mut source = partition(&first, "events");
        has_abandoned.then(|| source.prepare(&abandoned).unwrap());
        has_committed.then(|| source.prepare(&committed).unwrap());
        is_confirmed.then(|| source.confirm(ReleaseNo(2), committed.digest).unwrap());

        let marker = Content::Record(record::Body::Switch(Switch { release: 2 }));
        let must_fetch = feed(&mut source, marker.clone()).is_err();
        assert_eq!(must_fetch, !(has_committed && is_confirmed), "{heard:03b}");
        if must_fetch {
            source.learn(&committed).unwrap();
            feed(&mut source, marker).unwrap();
        }
        feed(&mut source, event(1)).unwrap();
        let sent = std::iter::from_fn(|| source.transmit());
        let readers =
            Vec::from_iter(sent.filter(|it| it.batch.release() == ReleaseNo(2)).map(|it| it.reader));
        assert_eq!(readers, ["committed"], "{heard:03b}");
    }
}

/// A log, and a rival copy that reads, saves and trims it between any two questions.
struct Contested {
    release: Release,
    state: RefCell<Contest>,
}

struct Contest {
    rng: Rng,
    rival: Partition,
    checkpoint: Option<Checkpoint>,
    trimmed: u64,
    is_on: bool,
}

impl Contested {
    /// Questions that are asked together are answered in any order.
    async fn in_a_while(&self) {
        std::future::poll_fn(|_| {
            let Contest { rng, rival, checkpoint, trimmed, is_on } = &mut *self.state.borrow_mut();
            match if *is_on { rng.u8(..4) } else { 0 } {
                0 => return Poll::Ready(()),
                1 => feed(rival, Content::Foreign { payload: "".into(), reason: String::new() }).unwrap(),
                2 => *checkpoint = Some(rival.whole_checkpoint(0)),
                _ => *trimmed = checkpoint.as_ref().map_or(0, |it| it.trim),
            }
            Poll::Pending
        })
        .await
    }
}

impl Storage for Contested {
    async fn log(&self) -> Result<(History, RangeInclusive<u64>)> {
        self.in_a_while().await;
        let state = self.state.borrow();
        Ok((History::default(), state.trimmed + 1..=state.rival.position()))
    }

    async fn next_switch(&self, _: u64) -> Result<Option<(u64, ReleaseNo)>> {
        Ok(None)
    }

    async fn checkpoint(&self, ahead_of: (u32, u64)) -> Result<Option<Vec<u8>>> {
        self.in_a_while().await;
        Ok(self
            .state
            .borrow()
            .checkpoint
            .as_ref()
            .filter(|it| it.rank > ahead_of)
            .map(|it| it.bytes.to_vec()))
    }

    async fn end_of_results(&self, _: End) -> Result<Option<End>> {
        Ok(None)
    }

    async fn rollout(&self) -> Result<Option<Rollout>> {
        Ok(Some(Rollout::deploy(1, ReleaseNo(1)).to(garoa_plan::Phase::Switching)))
    }

    async fn release(&self, _: ReleaseNo) -> Result<Option<Release>> {
        Ok(Some(self.release.clone()))
    }

    async fn has_release(&self, _: ReleaseNo) -> Result<bool> {
        Ok(true)
    }
}

#[test]
fn a_take_over_sees_a_loss_only_if_there_is_one_whatever_another_copy_does_meanwhile() {
    let release = release(&text("out"));
    for seed in 0..500 {
        let (rng, rival) = (Rng::with_seed(seed), partition(&release, "out"));
        let state = RefCell::new(Contest { rng, rival, checkpoint: None, trimmed: 0, is_on: true });
        let storage = Contested { release: release.clone(), state };
        let take_over = |copy: &mut Partition| {
            let mut taking = pin!(copy.take_over(&storage, 0, 0));
            loop {
                if let Poll::Ready(taken) = taking.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                    return taken.unwrap().lost;
                }
            }
        };
        let mut copy = partition(&release, "out");
        assert_eq!([take_over(&mut copy), take_over(&mut copy)], [None, None], "seed {seed}");

        let mut state = storage.state.borrow_mut();
        let trimmed = state.trimmed;
        (state.checkpoint, state.is_on) = (None, false);
        drop(state);
        let lost = take_over(&mut partition(&release, "out"));
        assert_eq!(matches!(lost, Some(Lost::Checkpoint { .. })), trimmed > 0, "seed {seed}");
    }
}

fn poll(runner: &mut Runner, time: Time) -> Vec<Effect> {
    runner.poll(Stamp { time, wall: time })
}

fn read(runner: &mut Runner, now: Time, content: Content) {
    let entry = Entry { time: now, ..entry(runner.partition.position() + 1, content) };
    runner.partition.apply(&entry).unwrap();
    runner.note(now, &entry);
}

#[test]
fn a_copy_has_caught_up_once_it_is_as_far_as_the_other_or_is_held_up() {
    let mut runner = Runner::new(partition(&release(&text("out")), "events"), "cloud".into(), None, 0);
    let (near, far) = (Goal::CaughtUp([(0, 1), (1, 99)].into()), Goal::CaughtUp([(0, 99)].into()));
    assert!(!runner.has_reached(&near, 9000), "it is only waiting for its entries");
    read(&mut runner, 9000, event(1));
    assert!(runner.has_reached(&near, 9000));

    while runner.may_read(9000) {
        read(&mut runner, 9000, event(400_000));
    }
    assert!(!runner.has_reached(&far, 9100), "its reader may be about to answer");
    assert!(runner.has_reached(&far, 9500));
    assert!(!runner.has_reached(&Goal::Read([(0, 99)].into()), 9500));
}

#[test]
fn an_outlet_sends_only_what_the_node_above_has_the_release_for() {
    let release = release(
        "name = 'p'\nsource.events = { schema = 'pad string', on = 'device' }\nsink.out.from = ['events']",
    );
    let mut source = partition(&release, "events");
    feed(&mut source, event(1)).unwrap();
    let Transmit { reader, batch, .. } = source.transmit().unwrap();
    let mut outlet = Runner::new(partition(&release, &reader), "bed".into(), None, 0);
    read(&mut outlet, 0, Content::Record(record::Body::Target(Target { node: "cloud".into() })));
    read(&mut outlet, 0, Content::Record(record::Body::Batch(batch)));

    let mut pauses = Vec::new();
    for release in [None, Some(0), Some(1)] {
        let [Effect::AskAbove { channel, node, pause }] = &poll(&mut outlet, 0)[..] else {
            panic!("it asks")
        };
        assert!(poll(&mut outlet, 0).is_empty(), "one question at a time");
        pauses.push(pause.as_millis());
        outlet.handle(
            0,
            Input::AboveHas { channel: *channel, node: node.clone(), release: release.map(ReleaseNo) },
        );
    }
    assert!(pauses[0] == 0 && pauses.is_sorted_by(|one, next| one < next), "{pauses:?}");

    let [Effect::Send(sent, _)] = &poll(&mut outlet, 0)[..] else { panic!("it sends") };
    assert!(sent.subject.contains(".@bed.") && sent.batch.node == "bed");
    outlet.handle(0, Input::Refused(sent.channel));
    assert!(matches!(poll(&mut outlet, 0)[..], [Effect::Send(..)]));
    // The cloud may come back with an older store.
    outlet.handle(0, Input::NotSent { channel: sent.channel, oldest_live: ReleaseNo::NONE });
    assert!(matches!(poll(&mut outlet, 0)[..], [Effect::AskAbove { pause: Duration::ZERO, .. }]));
}

#[test]
fn a_source_logs_one_tick_when_its_node_gets_to_the_time_and_again_if_that_fails() {
    let mut runner = Runner::new(partition(&release(&text("out")), "events"), "cloud".into(), None, 0);
    let ticks =
        |runner: &mut Runner, now| poll(runner, now).iter().filter(|it| matches!(it, Effect::Tick)).count();
    runner.handle(0, Input::TickWanted(7100));
    assert_eq!(ticks(&mut runner, 0), 0, "it does not know the time yet");
    runner.handle(0, Input::NodeTime(7000));
    assert_eq!((ticks(&mut runner, 40), runner.patience(40)), (0, 60));
    assert_eq!([ticks(&mut runner, 100), ticks(&mut runner, 101)], [1, 0]);
    runner.handle(102, Input::NotTicked);
    assert_eq!(ticks(&mut runner, 102), 1);
}

#[test]
fn a_throttle_divides_the_rate_at_which_a_source_reads() {
    let mut runner = Runner::new(partition(&release(&text("out")), "events"), "cloud".into(), None, 0);
    (1..=1000).for_each(|now| read(&mut runner, now, event(1)));
    runner.handle(1000, Input::Throttle(Some(4)));
    for now in 1000..3000 {
        while runner.may_read(now) {
            read(&mut runner, now, event(1));
        }
    }
    assert!((1500..1520).contains(&runner.partition.position()), "{}", runner.partition.position());
    runner.handle(3000, Input::Throttle(None));
    assert!(!runner.may_read(9000));
}
