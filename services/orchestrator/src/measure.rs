//! Asks the node's copies for their load, wherever they run, and keeps the state machine's time.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use garoa_nats::thread_cpu_time;
use garoa_placement::{Input, Load, Question};
use tokio::time::{Instant, sleep, timeout_at};

use crate::orchestrator::Orchestrator;

/// However seldom the policies sample, a silent host must be noticed.
const AT_LEAST_EVERY: Duration = Duration::from_secs(1);
/// The new copy takes over within this much of the old one's position.
const WHILE_MOVING: Duration = Duration::from_millis(25);

/// What each copy that rests has answered, and since when it had rested then. It need not be woken for that again.
type Rested = BTreeMap<Question, (std::time::Instant, Load)>;

pub async fn run(orchestrator: &Arc<Orchestrator>) {
    let sample = orchestrator.config.sample;
    let (mut next_round, mut next_sample) = (Instant::now(), Instant::now());
    let mut rested = Rested::new();
    loop {
        let now = Instant::now();
        let is_round = now >= next_round;
        let questions = orchestrator.state().placer.questions(!is_round);
        let answers = join_all(questions.iter().map(|question| ask(orchestrator, question, &rested))).await;
        let answers = Vec::from_iter(questions.into_iter().zip(answers));
        if is_round {
            rested = Rested::from_iter(answers.iter().filter_map(|(question, (load, since))| {
                Some((question.clone(), ((*since)?, Load { response: None, ..load.clone()? })))
            }));
        }
        let answers = answers.into_iter().map(|(question, (load, _))| (question, load)).collect();
        orchestrator.tell(Input::Answers(answers));
        if is_round {
            if now >= next_sample {
                next_sample = now + sample;
                orchestrator.tell(Input::Sample);
            }
            next_round = next_sample.min(now + AT_LEAST_EVERY);
            orchestrator.tell(Input::Tick);
            orchestrator.state().list_problems();
        }

        let begun = orchestrator.move_begun.notified();
        if orchestrator.state().placer.is_moving() {
            sleep(WHILE_MOVING).await;
        } else {
            timeout_at(next_round, begun).await.ok();
        }
    }
}

/// What this node would spend on a copy that was away. Its tunnel would get and pass on every message that the copy now
/// only gets or sends, and pack the log.
fn shipping(talking: Duration, read_bytes: u64) -> Duration {
    static SECONDS_A_BYTE: LazyLock<f64> = LazyLock::new(|| {
        let (began, bytes) = (thread_cpu_time(), garoa_link::pack_sample());
        (thread_cpu_time() - began).as_secs_f64() / bytes as f64
    });
    let packing = if read_bytes == 0 { 0.0 } else { read_bytes as f64 * *SECONDS_A_BYTE };
    talking.saturating_mul(2).saturating_add(Duration::try_from_secs_f64(packing).unwrap_or_default())
}

/// Also says since when it rests, if it does.
async fn ask(
    orchestrator: &Orchestrator,
    question @ Question { work, version, host }: &Question,
    rested: &Rested,
) -> (Option<Load>, Option<std::time::Instant>) {
    let since = (*host == orchestrator.config.name)
        .then(|| orchestrator.state().copies.resting_since(work, *version))
        .flatten();
    if let Some((_, load)) = rested.get(question).filter(|(then, _)| Some(*then) == since) {
        return (Some(load.clone()), since);
    }
    if orchestrator.state().placer.feeds_work_away(work) {
        orchestrator.bus.control(&work.pipeline).say_away(&work.operator).await;
    }
    let pause = orchestrator.state().placer.checkpoint_pause(work);
    let load = orchestrator.bus.control(&work.pipeline).load(&work.operator, *version, host, pause).await;
    let load = load.map(|load| {
        let garoa_nats::Load {
            position,
            events,
            busy,
            read_bytes,
            cpu,
            computing,
            state_bytes,
            response,
            round_trip,
        } = load;
        let shipping = shipping(cpu.saturating_sub(computing), read_bytes);
        Load { position, events, busy, cpu, shipping, state_bytes, response, round_trip }
    });
    (load, since)
}
