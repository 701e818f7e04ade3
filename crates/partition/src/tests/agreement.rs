//! For the same events, live partitions give what `garoa run` gives, or set the event aside.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::live::Live;
use crate::{Local, Message, Time, Written};

const SECOND: Time = 1000;
const NOW: Time = 1_800_000_000_000;

/// Each reads `IN`, and gives `id`, `v` and `t`. `N` is a few seconds, and `M` longer than `idle`.
const RULES: [&str; 12] = [
    "select max(id) as id, sum(v) as v, NOW from IN#time_batch(N sec, 0L) having count(*) > 0",
    "select max(id) as id, sum(v) as v, NOW from IN#time_batch(M sec) having count(*) > 0",
    "select max(id) as id, sum(v) as v, NOW from IN#time(M sec) having sum(v) > 25",
    "select id, sum(v) as v, NOW from IN#time(N sec)",
    "select id, sum(v) as v, NOW from IN#length(3)",
    "select max(id) as id, max(v) as v, NOW from IN#time(M sec) having count(*) > 0 output snapshot every N sec",
    "select max(id) as id, sum(v) as v, NOW from IN#ext_timed_batch(ts, N sec) having count(*) > 0",
    "select a.id as id, a.v as v, NOW from pattern [every a=IN -> (timer:interval(N sec) and not IN)]",
    "select a.id as id, a.v as v, NOW from pattern [every a=IN(v > 6) -> (timer:interval(M sec) and not IN(v < 2))]",
    "select a.id as id, b.v as v, NOW from pattern [every a=IN(v > 5) -> b=IN(v < 4) where timer:within(N sec)]",
    "select a.id as id, b.v as v, NOW from pattern [every a=IN(v > 5) -> b=IN(v < 2) where timer:within(M sec)]",
    "select id, v, NOW from IN match_recognize (measures A.id as id, A.v as v pattern (A B*) interval N sec
        define A as A.v > 6, B as B.v > 2)",
];

/// These also read the broadcast `wide`.
const BROADCAST_RULES: [&str; 4] = [
    "select e.id as id, b.v as v, e.ts as t from IN e unidirectional, wide#lastevent b where e.v >= b.v",
    "select e.id as id, b.v as v, e.ts as t from IN e unidirectional, wide#time(M sec) b where e.v = b.v",
    "select e.id as id, b.v as v, b.ts as t from pattern [every e=IN -> (every b=wide(v > e.v)) where timer:within(N sec)]",
    "select e.id as id, e.v as v, NOW from pattern [every e=IN(v > 5) -> (timer:interval(M sec) and not wide(v > 7))]",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Direct,
    BehindASieve,
    TwoStages,
    TwoRoutes,
    TwoSources,
    AllKeysTogether,
}

#[derive(Debug)]
struct Event {
    source: &'static str,
    id: u8,
    time: Time,
    arrival: Time,
    v: u8,
    /// It is an outlier, or comes from before an absence that was longer than `idle`.
    may_be_set_aside: bool,
}

impl Event {
    fn json(&self) -> String {
        format!(r#"{{"id":"k{}","ts":{},"v":{}}}"#, self.id, self.time, self.v)
    }
}

struct Story {
    rng: Rng,
    shape: Shape,
    lateness: Time,
    idle: Time,
    has_broadcast: bool,
    forgets: bool,
    /// All events come at once, a day after their times.
    is_backlog: bool,
    /// The times taken, since equal ones have no order.
    times: BTreeSet<Time>,
}

impl Story {
    fn new(seed: u64) -> Story {
        use Shape::*;
        let mut rng = Rng::with_seed(seed);
        Story {
            shape: rng
                .choice([Direct, Direct, BehindASieve, TwoStages, TwoRoutes, TwoSources, AllKeysTogether])
                .unwrap(),
            lateness: rng.choice([0, 0, 2, 5]).unwrap() * SECOND,
            idle: rng.choice([15, 30]).unwrap() * SECOND,
            has_broadcast: rng.u8(..4) == 0,
            forgets: rng.u8(..8) == 0,
            is_backlog: rng.u8(..6) == 0,
            times: BTreeSet::new(),
            rng,
        }
    }

    fn rule(&mut self, rules: &[&str], input: &str) -> String {
        let rule =
            self.rng.choice(rules).unwrap().replace("NOW", "current_timestamp as t").replace("IN", input);
        rule.replace("N sec", &format!("{} sec", self.rng.u8(2..12)))
            .replace("M sec", &format!("{} sec", self.rng.u8(31..70)))
    }

    fn pipeline(&mut self) -> String {
        let (lateness, idle) = (self.lateness, self.idle);
        let source = format!(
            "{{ schema = 'id string, ts long, v int', time = 'ts', lateness = '{lateness}ms', idle = '{idle}ms' }}"
        );
        let stage = |name, epl: &str| {
            format!("operator.{name} = {{ from = ['s'], key = 'id', epl = '''{epl}''' }}\n")
        };
        let (above, from) = match self.shape {
            Shape::Direct | Shape::AllKeysTogether => (String::new(), vec!["s"]),
            Shape::BehindASieve => (stage("a", "select * from s where v % 3 = 0"), vec!["a"]),
            Shape::TwoStages => {
                (stage("a", &self.rule(&RULES, "s").replace(" as t from", " as ts from")), vec!["a"])
            }
            Shape::TwoRoutes => (
                stage("a", "select * from s where v % 2 = 0")
                    + &stage("b", "select * from s where v % 2 = 1"),
                vec!["a", "b"],
            ),
            Shape::TwoSources => (format!("source.other = {source}\n"), vec!["s", "other"]),
        };
        let merge = String::from_iter(
            from.iter().map(|input| format!("insert into Merged select * from {input};\n")),
        );
        let rule = self.rule(if self.has_broadcast { &BROADCAST_RULES } else { &RULES }, "Merged");
        let mut settings = match self.shape {
            // The other branch gives the source a clock for each key.
            Shape::AllKeysTogether => {
                "[operator.side]\nfrom = ['s']\nkey = 'id'\nepl = 'select * from s'".into()
            }
            _ => format!(
                "key = 'id'\npartitions = {}\n{}",
                self.rng.u8(1..3),
                if self.forgets { "forget_after = '45s'" } else { "" }
            ),
        };
        if self.has_broadcast {
            settings.insert_str(0, "broadcast = ['wide']\n");
        }
        format!(
            "name = 'p'\nsource.s = {source}\nsource.wide = {source}\nsink.out.from = ['rule']\n{above}\
            [operator.rule]\nfrom = {from:?}\nepl = '''{merge}{rule}'''\n{settings}"
        )
    }

    /// One sender's, by time. Each is on time, or no more than `lateness` late.
    fn sender(&mut self, source: &'static str, id: u8, start: Time, count: usize) -> Vec<Event> {
        let (mut time, longest) = (start, self.rng.choice([1, 4, 9]).unwrap() * SECOND);
        let event = |_| {
            time += if self.rng.u8(..12) == 0 {
                self.rng.i64(31..120) * SECOND
            } else {
                self.rng.i64(50..longest)
            };
            while !self.times.insert(time) {
                time += 1;
            }
            let arrival = if self.rng.bool() { time } else { time + self.rng.i64(0..=self.lateness) };
            Event { source, id, time, arrival, v: self.rng.u8(..10), may_be_set_aside: false }
        };
        (0..count).map(event).collect()
    }

    /// Stops a sender after one of its events, and then lets all come at once.
    fn hold_up(&mut self, events: &mut [Event], is_absence: bool) {
        let at = self.rng.usize(..events.len());
        let Some((last, rest)) = events[at..].split_first_mut() else { return };
        let pause =
            if is_absence { self.rng.i64(self.idle..5 * self.idle) } else { self.rng.i64(0..self.idle) };
        let back = last.time + pause;
        for event in rest.iter_mut().filter(|event| event.time < back) {
            (event.arrival, event.may_be_set_aside) = (event.arrival.max(back), is_absence);
        }
    }

    fn events(&mut self) -> Vec<Event> {
        let is_shared = matches!(self.shape, Shape::TwoSources | Shape::AllKeysTogether);
        let is_backlog = self.is_backlog;
        let mut all = Vec::new();
        for id in 0..self.rng.u8(1..4) {
            // A clock that is steadily wrong.
            let is_wrong = !is_shared && !self.has_broadcast && self.rng.u8(..4) == 0;
            let offset = if is_wrong { self.rng.i64(-3000..3000) * SECOND } else { 0 };
            let (start, count) = (NOW + self.rng.i64(0..60) * SECOND, self.rng.usize(3..25));
            let mut events = self.sender("s", id, start, count);
            if !is_shared && !is_backlog && self.rng.bool() {
                // What a stage makes of a backlog could be late at the next, and no input is to blame for that.
                let is_absence = self.shape != Shape::TwoStages && !self.forgets && self.rng.u8(..3) == 0;
                self.hold_up(&mut events, is_absence);
            }
            if !is_backlog && self.rng.u8(..3) == 0 {
                let beside = &events[self.rng.usize(1..events.len())];
                let arrival = beside.arrival.max(events[1].arrival).max(events[0].arrival) + 1;
                let ahead = arrival + offset.max(0) + self.rng.choice([500, 3000, 7000]).unwrap() * SECOND;
                let time = self.rng.choice([4 * SECOND, 2 * NOW, ahead, ahead]).unwrap() - offset;
                events.push(Event { time, arrival, may_be_set_aside: true, ..*beside });
            }
            all.extend(events.into_iter().map(|event| Event { time: event.time + offset, ..event }));
            if self.shape == Shape::TwoSources {
                all.extend(self.sender("other", id, start, count / 2));
            }
        }
        if self.has_broadcast {
            all.extend(self.sender("wide", 9, NOW, 12));
        }
        if is_backlog {
            all.sort_by_key(|event| event.time);
            (NOW + 86_400 * SECOND..).zip(&mut all).for_each(|(arrival, event)| event.arrival = arrival);
        }
        all.sort_by_key(|event| (event.arrival, event.time));
        all
    }

    fn live(&mut self, text: &str, events: &[Event], linger: Time) -> Live {
        let mut live = Live::new(text, NOW);
        for event in events {
            live.run_until(event.arrival);
            let host = self.rng.usize(..live.hosts());
            match self.rng.u8(..16) {
                0..3 => live.save(host),
                3..5 => live.restart(host),
                5 => live.hold_up(host, self.rng.i64(0..8 * SECOND)),
                _ => {}
            }
            live.publish(event.source, &event.json());
        }
        live.run_until(live.now + linger);
        live
    }
}

fn number(written: &Written, field: &str) -> Option<Time> {
    let text = std::str::from_utf8(&written.payload).ok()?.split_once(&format!("\"{field}\":"))?.1;
    text.split([',', '}']).next()?.parse().ok()
}

/// Each key's, in order, up to its horizon. What repeats goes on for as long as the clock does.
fn by_key<'a>(
    results: impl Iterator<Item = &'a Written>,
    horizon: impl Fn(&str) -> Time,
) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for result in results.filter(|it| it.reason.is_none() && number(it, "t") <= Some(horizon(&it.subject))) {
        by_key
            .entry(result.subject.as_str())
            .or_default()
            .push(std::str::from_utf8(&result.payload).unwrap());
    }
    by_key
}

/// Says how many results were compared, and how many events set aside.
fn check(seed: u64) -> (usize, usize) {
    const TAIL: Time = 150 * SECOND;
    let mut story = Story::new(seed);
    let (text, mut events) = (story.pipeline(), story.events());
    let live = story.live(&text, &events, if story.is_backlog { 8 * TAIL } else { 2 * TAIL });
    let context =
        format!("seed {seed}\n{text}\n{}", String::from_iter(events.iter().map(|it| format!("{it:?}\n"))));

    let was_absent =
        events.iter().any(|event| event.may_be_set_aside && event.time.abs_diff(event.arrival) < 1 << 22);
    for letter in live.stored.iter().filter(|it| it.reason.is_some()) {
        let is_it = |event: &Event| letter.payload == event.json().as_bytes();
        let event = events.iter().position(is_it).map(|at| events.remove(at));
        assert!(event.is_some_and(|it| it.may_be_set_aside), "{letter:?} is set aside: {context}");
    }
    // A key that is quiet and far behind takes a broadcast early. If an earlier event comes after all, that is reported.
    let is_far_behind = was_absent || (story.is_backlog && story.shape == Shape::TwoStages);
    if live.counts().overtaken > 0 {
        assert!(is_far_behind && story.has_broadcast, "an event is overtaken: {context}");
        return (0, 0);
    }

    events.sort_by_key(|event| event.time);
    let (mut local, mut expected) =
        (Local::new(live.release().clone().without_idle(), 0).unwrap(), Vec::new());
    let out = &mut |_: &_, written: &Written| expected.push(written.clone());
    for event in &events {
        local.advance(event.time, out);
        local.send(event.source, Message { payload: event.json().into(), ..Message::default() }.into(), out);
    }
    local.finish(2 * TAIL, out);
    assert!(expected.iter().all(|it| it.reason.is_none()), "{expected:?}: {context}");
    let horizon = |subject: &str| {
        let own =
            events.iter().filter(|it| subject.ends_with('_') || subject.ends_with(&format!("k{}", it.id)));
        own.map(|event| event.time).max().unwrap_or(0) + TAIL
    };
    let expected = by_key(expected.iter(), horizon);
    assert_eq!(by_key(live.stored.iter(), horizon), expected, "{context}");
    (expected.values().map(Vec::len).sum(), live.reasons().len())
}

#[test]
fn live_partitions_and_a_run_agree() {
    let seeds = super::seeds(300);
    let (results, set_aside) = seeds.clone().map(check).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    println!("seeds {seeds:?}: {results} results agree, and {set_aside} events were set aside");
    assert!(seeds.count() < 100 || (results > 1000 && set_aside > 10));
}

#[test]
fn a_sender_that_learns_the_time_gives_what_one_that_knew_it_gives() {
    // The calendar decides where the others' periods end.
    let by_durations =
        Vec::from_iter(RULES.into_iter().filter(|it| !it.contains("0L") && !it.contains("ext_")));
    for seed in super::seeds(100) {
        let mut story = Story { shape: Shape::Direct, lateness: 0, ..Story::new(seed) };
        let text = format!(
            "name = 'p'
            source.s = {{ schema = 'id string, ts long, v int', time = 'ts' }}
            operator.rule = {{ from = ['s'], key = 'id', epl = '''{}''' }}
            sink.out.from = ['rule']",
            story.rule(&by_durations, "s")
        );
        let mut events = story.sender("s", 0, NOW, 20);
        let mut values = |events: &[Event]| {
            let live = story.live(&text, events, 150 * SECOND);
            assert_eq!(live.reasons(), [""; 0], "seed {seed}");
            Vec::from_iter(live.stored.iter().map(|result| number(result, "v")))
        };
        let expected = values(&events);
        events[..2 + seed as usize % 18].iter_mut().for_each(|event| event.time -= NOW);
        assert_eq!(values(&events), expected, "seed {seed}: {text}");
    }
}
