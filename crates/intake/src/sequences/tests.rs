use super::*;

fn message(sender: &str, number: u64, payload: &str) -> Message {
    let (sender, sender_sequence) = (Some(sender.to_owned()), Some(number.to_string()));
    Message { sender, sender_sequence, payload: payload.to_owned().into(), ..Message::default() }
}

/// A letter for each verdict: `n`ew, `c`opy or `?`.
fn send(
    sequences: &mut Sequences,
    now: i64,
    numbers: impl IntoIterator<Item = u64>,
    payload: impl Fn(u64) -> String,
) -> String {
    let judge = |number| sequences.is_new(&message("a", number, &payload(number)), now);
    numbers.into_iter().map(judge).map(|it| it.map_or('?', |is_new| if is_new { 'n' } else { 'c' })).collect()
}

fn run(name: &str) -> impl Fn(u64) -> String {
    move |number| format!("{name} {number}")
}

fn always(payload: &str) -> impl Fn(u64) -> String {
    move |_| payload.to_owned()
}

fn after(count: u64, payload: impl Fn(u64) -> String) -> Sequences {
    let mut sequences = Sequences::default();
    assert_eq!(send(&mut sequences, 0, 1..=count, payload), "n".repeat(count as usize));
    sequences
}

fn through_checkpoint(state: &impl Serialize) -> Sequences {
    rmp_serde::from_slice(&rmp_serde::to_vec_named(state).unwrap()).unwrap()
}

#[test]
fn a_new_run_counts_and_retries_of_either_run_do_not() {
    let all = &mut after(1000, run("old"));
    assert_eq!(send(all, 0, [1000, 990, 1, 500, 500], run("old")), "ccc?c");
    assert_eq!(send(all, 0, [1, 2, 3, 3, 7, 6, 2], run("new")), "nnncnnc");
    assert_eq!(send(all, 0, [1000, 2, 500, 40], run("old")), "cc??");
    assert_eq!(send(all, 0, 8..=1200, run("new")), "n".repeat(1193));
}

#[test]
fn a_restart_is_seen_though_its_first_messages_are_lost() {
    assert_eq!(send(&mut after(1000, run("old")), 0, 6..=10, run("new")), "??nnn");
}

#[test]
fn a_new_run_may_skip_far_once_the_old_one_is_long_over() {
    let all = &mut after(1000, run("old"));
    assert_eq!(send(all, 0, [1, 100], run("new")), "n?");
    assert_eq!(send(all, STRAGGLE, [101, 300], run("new")), "nn");
}

#[test]
fn an_equal_payload_proves_nothing_of_a_sensor_that_repeats_itself() {
    let all = &mut after(5, always("closed"));
    assert_eq!(send(all, 0, [5, 1, 1, 2, 3, 4, 5, 6, 6], always("closed")), "c?c????nc");

    let all = &mut after(1000, always("closed"));
    assert_eq!(send(all, 0, 1..=4, always("closed")), "????");
    assert_eq!(send(all, 0, [5], always("open")), "n");
    assert_eq!(send(all, 0, 6..=1001, always("closed")), "n".repeat(996));
}

#[test]
fn what_a_sender_says_at_every_boot_is_not_dropped() {
    let greets = |name| move |number| if number == 1 { "hello".to_owned() } else { run(name)(number) };
    assert_eq!(send(&mut after(9, greets("old")), STRAGGLE, 1..=3, greets("new")), "?nn");

    let all = &mut Sequences::default();
    let verdicts = ["open", "closed", "open", "closed"].map(|it| send(all, 0, [1], always(it)));
    assert_eq!(verdicts.concat(), "nn??");
}

#[test]
fn what_garoa_0_1_stored_is_judged_as_it_was() {
    let all = &mut through_checkpoint(&HashMap::from_iter([(Some("a"), 50)]));
    let stored = |number| message("a", number, "other");
    assert_eq!([1, 50, 51, 2].map(|it| all.rises(&stored(it), 0)), [false, false, true, false].map(Ok));
    assert_eq!(send(all, 0, [1, 52], run("new")), "?n");
}

#[test]
fn memory_is_small_for_each_sender_and_limits_their_number() {
    let mut all = after(100_000, run("old"));
    send(&mut all, 0, 1..100_000, run("new"));
    assert!(all.bytes() < 5000, "{}", all.bytes());

    let refusal = (0..).find_map(|it: u64| all.is_new(&message(&it.to_string(), 1, ""), 0).err());
    assert!(refusal.unwrap().contains("limit") && all.bytes() < MOST_BYTES + 1000);
    assert_eq!(send(&mut all, 0, [100_000], run("new")), "n");
}

/// With payloads that all differ, and retries of anything in the last two runs.
#[test]
fn each_reading_counts_once_through_reboots_retries_and_checkpoints() {
    for seed in 0..200 {
        let (mut rng, mut all) = (fastrand::Rng::with_seed(seed), Sequences::default());
        let (step, mut runs) = (rng.u64(1..=3), vec![0]);
        for _ in 0..600 {
            let (current, chance) = (runs.len() - 1, rng.u8(..));
            let retried = current - rng.usize(..=current.min(1));
            let mut verdict =
                |run, place| all.is_new(&message("a", 1 + place * step, &format!("{run} {place}")), 0);
            if chance < 2 && runs[current] > 0 {
                runs.push(1);
                assert_eq!(verdict(current + 1, 0), Ok(true), "seed {seed}");
            } else if chance < 60 && runs[retried] > 0 {
                let place = rng.u64(..runs[retried]);
                // There it would be taken for the new run's next.
                if retried == current || !(runs[current]..runs[current] + SLACK).contains(&place) {
                    let verdict = verdict(retried, place);
                    assert_ne!(verdict, Ok(true), "seed {seed}");
                    let is_recent = runs[retried] > 1 && runs[retried] - place < 100;
                    assert!(verdict.is_ok() || !is_recent, "seed {seed}");
                }
            } else if chance < 65 {
                let restored = through_checkpoint(&all);
                assert_eq!(restored.bytes(), all.bytes());
                all = restored;
            } else {
                assert_eq!(verdict(current, runs[current]), Ok(true), "seed {seed}");
                runs[current] += 1;
            }
        }
    }
}
