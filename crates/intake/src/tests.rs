use bytes::BytesMut;
use serde_json::{Value, json};

use crate::{Answer, Answers, Delivery, Frame, Queue, RETRY_WINDOW, Refusal};

fn queue() -> Queue {
    Queue::new(Answers::new("p:in:s", "cloud"))
}

fn offer(queue: &mut Queue, headers: &str, payload: &str) {
    let headers = format!("NATS/1.0\r\n{headers}\r\n\r\n").into();
    let (reply, payload) = ("inbox".into(), payload.to_owned().into());
    queue.offer(b".a", &Delivery { reply, headers, payload, ..Delivery::default() });
}

fn answers(queue: &mut Queue) -> Vec<Value> {
    let text = String::from_utf8(std::mem::take(&mut queue.answers.unsent)).unwrap();
    text.lines().skip(1).step_by(2).map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Gives the payloads.
fn store(queue: &mut Queue, sequence: u64, now: i64) -> Vec<String> {
    let Some(group) = queue.group(now) else { return Vec::new() };
    let messages = group.record().messages;
    queue.stored(group, sequence, now);
    messages.iter().map(|it| String::from_utf8_lossy(&it.payload).into()).collect()
}

#[test]
fn frames_are_the_same_wherever_the_bytes_are_cut() {
    let wire =
        b"INFO {}\r\nMSG in.jos\xe9\x0c 7 2\r\n\r\n\r\nPING\r\nHMSG in 8 to 12 13\r\nNATS/1.0\r\n\r\nx\r\n\
                 MSG in 9 5 0\r\n\r\nHMSG in 9  12 12\r\nNATS/1.0\r\n\r\n\r\n";
    let delivery = |subscription, parts: [&'static [u8]; 4]| {
        let [subject, reply, headers, payload] = parts.map(Into::into);
        Frame::Delivery(Delivery { subscription, subject, reply, headers, payload })
    };
    let expected = [
        Frame::Other("INFO {}\r\n".into()),
        delivery(7, [b"in.jos\xe9\x0c", b"", b"", b"\r\n"]),
        Frame::Ping,
        delivery(8, [b"in", b"to", b"NATS/1.0\r\n\r\n", b"x"]),
        delivery(9, [b"in", b"5", b"", b""]),
        delivery(9, [b"in", b"", b"NATS/1.0\r\n\r\n", b""]),
    ];
    for size in 1..wire.len() {
        let (mut unread, mut frames) = (BytesMut::new(), Vec::new());
        for part in wire.chunks(size) {
            unread.extend(part);
            frames.extend(std::iter::from_fn(|| Frame::read(&mut unread).unwrap()));
        }
        assert_eq!(frames, expected);
    }
    assert!(Frame::read(&mut "HMSG in 1 9 8\r\n".into()).is_err());
}

#[test]
fn an_id_makes_a_copy_for_two_minutes() {
    let (mut queue, window) = (queue(), RETRY_WINDOW.as_millis() as i64);
    ["1", "2"].iter().for_each(|payload| offer(&mut queue, "Nats-Msg-Id: x", payload));
    offer(&mut queue, "Nats-Msg-Id:", "3");
    assert_eq!(store(&mut queue, 5, 0), ["1", "3"]);
    offer(&mut queue, "Nats-Msg-Id:x", "4");
    offer(&mut queue, "Nats-Msg-Id:", "5");
    assert_eq!(store(&mut queue, 6, window), ["5"]);
    offer(&mut queue, "Nats-Msg-Id: x", "6");
    assert_eq!(store(&mut queue, 7, window + 1), ["6"]);

    let new = |seq| json!({ "stream": "p:in:s", "domain": "cloud", "seq": seq });
    let copy = json!({ "stream": "p:in:s", "domain": "cloud", "seq": 5, "duplicate": true });
    assert_eq!(answers(&mut queue), [new(5), copy.clone(), new(5), copy, new(6), new(7)]);
}

#[test]
fn a_bundle_is_stored_whole_less_its_copies_and_answered_once_that_is_done() {
    let mut queue = queue();
    offer(&mut queue, "Nats-Msg-Id: c", "c");
    store(&mut queue, 1, 0);
    let message = |id: &'static str| garoa_proto::Message {
        id: id.into(),
        payload: id.repeat(300_000).into(),
        ..Default::default()
    };
    let payload = prost::Message::encode_to_vec(&garoa_proto::Published {
        messages: ["a", "b", "c"].map(message).into(),
    });
    let (reply, headers) = ("inbox".into(), "NATS/1.0\r\nGaroa-Bundle: 1\r\n\r\n".into());
    queue.offer(b"", &Delivery { reply, headers, payload: payload.into(), ..Delivery::default() });
    assert_eq!(Vec::from_iter(store(&mut queue, 2, 0).iter().map(|it| &it[..1])), ["a", "b"]);
    let answers = answers(&mut queue);
    assert_eq!(Vec::from_iter(answers.iter().map(|it| &it["seq"])), [1, 2]);
    assert_eq!(answers[1]["copies"], serde_json::json!([2]));
}

#[test]
fn a_bundle_that_is_sent_again_is_known_by_one_id() {
    let mut queue = queue();
    let message = |text: &'static str| garoa_proto::Message { payload: text.into(), ..Default::default() };
    let bundle = garoa_proto::Published { messages: ["a", "b", "c"].map(message).into() };
    let (headers, payload) =
        ("NATS/1.0\r\nGaroa-Bundle: 1\r\nNats-Msg-Id: x\r\n\r\n", prost::Message::encode_to_vec(&bundle));
    let delivery = Delivery { headers: headers.into(), payload: payload.into(), ..Delivery::default() };
    (0..2).for_each(|_| queue.offer(b"", &delivery));
    assert_eq!(store(&mut queue, 1, 0), ["a", "b", "c"]);
    queue.offer(b"", &delivery);
    assert_eq!(store(&mut queue, 2, 0), [""; 0]);
}

#[test]
fn what_cannot_be_honoured_is_refused_with_jetstreams_codes() {
    let mut queue = queue();
    offer(&mut queue, "Nats-Expected-Stream: other", "");
    offer(&mut queue, "Nats-Expected-Last-Sequence: 0", "");
    offer(&mut queue, "", &" ".repeat(2 << 20));
    (0..65).for_each(|_| offer(&mut queue, "Nats-Expected-Stream: p:in:s", &" ".repeat(1 << 20)));
    let codes = Vec::from_iter(answers(&mut queue).iter().map(|it| it["error"]["err_code"].clone()));
    assert_eq!(codes, [10060, 10003, 10054, 10167]);
}

/// The sender does not wait for its answers, and starts again from its first refusal.
#[test]
fn a_chain_of_messages_is_stored_once_and_in_order_through_refusals_and_rivals() {
    let mut stored = 0;
    for seed in 0..200 {
        let (mut rng, mut queue) = (fastrand::Rng::with_seed(seed), queue());
        let (mut log, mut next) = (Vec::new(), 0);
        for sequence in 1..100 {
            next = if rng.u8(..4) == 0 { log.len().saturating_sub(rng.usize(..3)) } else { next };
            for _ in 0..rng.u8(..4) {
                let before = next.checked_sub(1).map(|it| format!("\r\nNats-Expected-Last-Msg-Id: {it}"));
                offer(
                    &mut queue,
                    &format!("Nats-Msg-Id: {next}{}", before.unwrap_or_default()),
                    &next.to_string(),
                );
                next += 1;
            }
            match rng.u8(..4) {
                0 => queue
                    .group(0)
                    .into_iter()
                    .for_each(|it| queue.refuse(it, &Answer::Refused(Refusal::full()))),
                1 => queue.group(0).into_iter().for_each(|it| queue.give_back(it)),
                _ => log.extend(store(&mut queue, sequence, 0)),
            }
        }
        assert_eq!(log, Vec::from_iter((0..log.len()).map(|it| it.to_string())), "seed {seed}");
        stored += log.len();
    }
    assert!(stored > 200 * 20, "only {stored} got through");
}
