//! Two ends, and a simulated link between them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use crate::message::Head;
use crate::{BatchSize, Broken, TICK, Tunnel, notice};

const STEP: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);
const PACKET: usize = 1400;
const INBOX: &str = "node.taxi.inbox.x._far.1";

#[derive(Default)]
struct End {
    tunnel: Tunnel,
    /// What it has sent, and when that arrives.
    packets: VecDeque<(Duration, Bytes)>,
    busy_until: Duration,
    /// What its broker has got, and when.
    got: Vec<(Duration, Vec<u8>)>,
}

struct World {
    ends: [End; 2],
    now: Duration,
    bytes_a_second: f64,
    delay: Duration,
    /// Of packets, which then come after three round trips and hold up the rest.
    loss: f64,
    rng: fastrand::Rng,
}

impl World {
    fn new(bytes_a_second: f64, round_trip: Duration, loss: f64, seed: u64) -> World {
        let (delay, rng) = (round_trip / 2, fastrand::Rng::with_seed(seed));
        let mut world = World { ends: Default::default(), now: STEP, bytes_a_second, delay, loss, rng };
        (0..2).for_each(|end| world.send(end, b"INFO {}\r\n"));
        world.run(15 * SECOND).unwrap();
        world.ends.iter_mut().for_each(|end| end.got.clear());
        world
    }

    fn send(&mut self, end: usize, bytes: &[u8]) {
        for piece in bytes.chunks(self.rng.usize(1..5000)) {
            self.ends[end].tunnel.hear_broker(piece).unwrap();
        }
    }

    fn noise(&mut self, subject: &str, reply: &str, length: usize) -> Vec<u8> {
        let head = format!("LMSG {subject} {reply} {length}\r\n");
        head.bytes().chain((0..length).map(|_| self.rng.u8(..))).chain(*b"\r\n").collect()
    }

    fn run(&mut self, time: Duration) -> Result<(), Broken> {
        (0..time.as_millis() / STEP.as_millis()).try_for_each(|_| self.step())
    }

    fn step(&mut self) -> Result<(), Broken> {
        self.now += STEP;
        for index in 0..2 {
            while let Some((_, bytes)) = self.ends[1 - index].packets.pop_front_if(|it| it.0 <= self.now) {
                self.ends[index].tunnel.hear_link(self.now, &bytes)?;
            }
            let End { tunnel, packets, busy_until, got } = &mut self.ends[index];
            if self.now.as_millis().is_multiple_of(TICK.as_millis()) {
                tunnel.tick()?;
            }
            while let Some(length) = Head::read(&tunnel.to_broker)?.map(|head| head.length) {
                match &tunnel.to_broker.split_to(length)[..] {
                    b"PING\r\n" => tunnel.hear_broker(b"PONG\r\n")?,
                    message => got.push((self.now, message.to_vec())),
                }
            }
            while let flight @ [_, ..] = &tunnel.transmit(self.now)[..] {
                for packet in flight.chunks(PACKET) {
                    let takes = Duration::from_secs_f64(packet.len() as f64 / self.bytes_a_second);
                    *busy_until = self.now.max(*busy_until) + takes;
                    let delay = self.delay * if self.rng.f64() < self.loss { 7 } else { 1 };
                    packets.push_back((*busy_until + delay, Bytes::copy_from_slice(packet)));
                }
            }
        }
        Ok(())
    }

    fn arrival(&self, end: usize, message: &[u8]) -> Option<Duration> {
        self.ends[end].got.iter().find(|(_, it)| it == message).map(|(time, _)| *time)
    }
}

#[test]
fn every_message_arrives_whole_and_in_its_subject_s_order_through_loss() {
    for seed in 0..20 {
        let mut world = World::new(8000.0, SECOND, 0.05, seed);
        let subjects = ["garoa.p.in.a.x", "garoa.p.op.a.v1.@t.data", "node.taxi.inbox.y", "_INBOX.z"];
        let mut sent: [BTreeMap<String, Vec<Vec<u8>>>; 2] = Default::default();
        for _ in 0..20 {
            let (end, subject) = (world.rng.usize(..2), subjects[world.rng.usize(..4)]);
            let most = 1 << world.rng.usize(..17);
            let length = world.rng.usize(..most);
            let message = world.noise(subject, "", length);
            world.send(end, &message);
            sent[end].entry(subject.into()).or_default().push(message);
            world.run(STEP * (length % 100) as u32).unwrap();
        }
        world.run(90 * SECOND).unwrap();
        for (end, sent) in sent.iter().enumerate() {
            let mut got = BTreeMap::<String, Vec<Vec<u8>>>::new();
            for (_, message) in &world.ends[1 - end].got {
                let subject = Head::read(message).unwrap().unwrap().subject;
                got.entry(subject.into()).or_default().push(message.clone());
            }
            assert!(got == *sent, "seed {seed}");
        }
    }
}

#[test]
fn a_large_message_fills_the_link_and_a_small_one_overtakes_it() {
    let mut world = World::new(8000.0, SECOND, 0.0, 0);
    let (began, large) = (world.now, world.noise("garoa.p.op.a.v1.@t.data", "", 400_000));
    world.send(0, &large);
    world.run(20 * SECOND).unwrap();
    let (then, small) = (world.now, world.noise("garoa.q.op.a.v1.@t.data", "", 100));
    world.send(0, &small);
    world.run(40 * SECOND).unwrap();
    assert!(world.arrival(1, &small).unwrap() - then < 5 * SECOND);
    assert!(world.arrival(1, &large).unwrap() - began < 53 * SECOND);
}

#[test]
fn whoever_waits_is_told_until_the_answer_is_there_and_no_longer() {
    let mut world = World::new(8000.0, SECOND, 0.05, 1);
    let (question, answer) =
        (world.noise("$JS.cloud.API.X", INBOX, 100_000), world.noise(INBOX, "", 100_000));
    let mut last = world.now;
    world.send(0, &question);
    while world.arrival(1, &question).is_none() {
        world.step().unwrap();
    }
    world.send(1, &answer);
    world.run(60 * SECOND).unwrap();
    let answered = world.arrival(0, &answer).unwrap();
    for (time, _) in &world.ends[0].got {
        assert!(*time > answered || *time - last < notice::SILENCE, "nothing came before {time:?}");
        last = *time;
    }
    assert!(last < answered + 3 * notice::SILENCE);
}

#[test]
fn a_dead_link_is_noticed_the_sooner_the_quicker_it_was() {
    for (round_trip, within) in [(2 * STEP, 4), (SECOND, 13)] {
        let mut world = World::new(8000.0, round_trip, 0.0, 0);
        world.run(30 * SECOND).unwrap();
        world.delay = 1000 * SECOND;
        let question = world.noise("$JS.cloud.API.X", INBOX, 10);
        world.send(0, &question);
        assert_eq!(world.run(within * SECOND), Err(Broken::Silent));
        world.ends[0].tunnel.close();
        assert!(world.ends[0].tunnel.to_broker.ends_with(notice::write(INBOX, notice::CUT_OFF).as_bytes()));
    }
}

#[test]
fn a_broker_that_hangs_ends_the_tunnel() {
    let [mut own, mut other] = World::new(8000.0, 2 * STEP, 0.0, 0).ends;
    let ended = (20..30).try_for_each(|second| {
        other.tunnel.hear_broker(b"LS+ a\r\n")?;
        other.packets.push_back((Duration::ZERO, other.tunnel.transmit(second * SECOND)));
        other.packets.drain(..).try_for_each(|(_, bytes)| own.tunnel.hear_link(second * SECOND, &bytes))?;
        own.tunnel.tick()
    });
    assert_eq!(ended, Err(Broken::BrokerSilent));
}

#[test]
fn noise_from_the_link_is_refused_or_ignored() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut tunnel = Tunnel::default();
        // A stored block, so that the noise gets past the inflater.
        let block = [0, 40, 0, !40, !0].into_iter().chain((0..40).map(|_| rng.u8(..4) * rng.u8(..2)));
        if tunnel.hear_link(SECOND, &Vec::from_iter(block)).is_ok() {
            assert!(tunnel.to_broker.is_empty(), "seed {seed}");
        }
    }
}

#[test]
fn batches_come_to_take_many_round_trips_and_not_minutes() {
    for bytes_a_second in [4e3, 8e3, 4e4] {
        let mut size = BatchSize::default();
        let takes = |size: BatchSize| SECOND + Duration::from_secs_f64(size.bytes() as f64 / bytes_a_second);
        (0..4).for_each(|_| size = size.after(size.bytes(), takes(size)));
        size = size.after(100, SECOND);
        assert!((15..25).contains(&takes(size).as_secs()), "{size:?}");
    }
}
