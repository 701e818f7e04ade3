//! Moves for real CPU and memory. With no cgroup these are the whole machine's, so other programs can
//! break a limit too. Which operator leaves first depends only on what the operators take.

use anyhow::{Context, Result};
use garoa_harness::{Signal, rises_to, until};

use super::traffic::{Traffic, flows};
use super::{Named, cloud, deploy, taxi};

/// A second operator beside `tally`, with a source and a sink of its own.
fn other(schema: &str, epl: &str) -> String {
    format!(
        "[source.load]\nschema = {schema:?}\non = 'device'\n\
         [operator.other]\nfrom = ['load']\non = 'device'\nepl = {epl:?}\n\
         [sink.other-out]\nfrom = ['other']\non = 'device'"
    )
}

impl Named {
    fn offloads_above(&self, rule: &str, value: &str) -> Result<()> {
        let policy =
            format!(r#"<policy name="{rule}" value="{value}" action="offloading" repetitions="3"/>"#);
        self.obeys(&policy)
    }

    fn load(&self, events: String) -> Result<()> {
        let reply = self.block_on(self.client().request("garoa.p.in.load", events.into()))?;
        anyhow::ensure!(reply.payload.starts_with(br#"{"stream""#), "{:?}", reply.payload);
        Ok(())
    }

    fn context(&self, item: &str) -> Result<f64> {
        self.own()?["context"][item].as_f64().context("no sample yet")
    }

    #[track_caller]
    fn assert_first_to_leave(&self, operator: &str, rule: &str) {
        let status = self.own().unwrap();
        let first = status["journal"].as_array().unwrap().iter().find(|it| it["what"] == "moved").unwrap();
        assert!(
            first["operator"] == operator && first["reason"].as_str().unwrap().starts_with(rule),
            "{first}"
        );
    }

    /// The nth result must have counted n events.
    fn check_counts(&self, sent: u64) -> Result<()> {
        rises_to("the counts", sent, || self.stored_count("p", "other-out"))?;
        let counts = self.results("p", "other-out")?.into_iter().map(|it| it.event["seen"].as_u64());
        assert_eq!(Vec::from_iter(counts), Vec::from_iter((1..=sent).map(Some)));
        Ok(())
    }
}

#[test]
fn a_rule_that_keeps_a_core_busy_is_moved_by_max_cpu_and_again_after_a_restart() -> Result<()> {
    let cloud = cloud()?;
    let mut taxi = taxi(cloud.url(), &[], "", "")?;
    taxi.links_to("cloud")?;
    // Each event is compared with the thousand before it.
    let rule = "select count(*) as seen from load as a where (select count(*) from load#length(1000) as b where a.n * b.n > 0) >= 0";
    deploy(&cloud, &taxi, &other("n long", rule))?;

    let mut sent = 0;
    let mut press_until = |taxi: &Named, what, is_done: &dyn Fn() -> Result<bool>| {
        until(what, || {
            taxi.load("{\"n\":1}\n".repeat(20))?;
            sent += 20;
            rises_to("their results", sent, || taxi.stored_count("p", "other-out"))?;
            is_done()
        })
    };
    let (pid, began) = (taxi.process("operator p other v")?.pid, std::time::Instant::now());
    press_until(&taxi, "the rule to be costly", &|| Ok(garoa_harness::cpu_time(pid).as_secs() >= 1))?;
    let share = 0.5 / began.elapsed().as_secs_f64().max(1.0) / taxi.context("cores")?;
    taxi.offloads_above("max_cpu", &format!("{share:.4}"))?;
    press_until(&taxi, "a move", &|| Ok(taxi.host("other")? == "cloud"))?;
    taxi.assert_first_to_leave("other", "max_cpu");

    // Only now, since on a starved machine a rule that waits for a core looks as busy as one that has it.
    let traffic = Traffic::start(&taxi);
    taxi.restart(Signal::KILL)?;
    press_until(&taxi, "the same move", &|| Ok(taxi.host("other")? == "cloud"))?;
    taxi.check_counts(sent)?;
    traffic.settle(&taxi, &cloud).map(drop)
}

#[test]
fn a_rule_that_costs_less_than_its_shipping_stays_and_the_next_action_has_its_turn() -> Result<()> {
    let cloud = cloud()?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    taxi.links_to("cloud")?;
    deploy(&cloud, &taxi, "")?;
    let traffic = Traffic::start(&taxi);
    let policy =
        |action| format!(r#"<policy name="max_cpu" value="0.0001" action="{action}" repetitions="3"/>"#);
    taxi.obeys(&(policy("offloading") + &policy("throttle")))?;
    until("a throttle", || Ok(!taxi.journal("throttled")?.is_empty()))?;
    taxi.assert_recorded("refused", "", "sending its events away would take");
    assert_eq!(taxi.journal("moved")?, []);
    taxi.obeys("")?;
    traffic.settle(&taxi, &cloud).map(drop)
}

#[test]
fn a_window_that_grows_is_moved_by_max_memory() -> Result<()> {
    const ROOM: f64 = 30e6;
    let cloud = cloud()?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    taxi.links_to("cloud")?;
    deploy(&cloud, &taxi, &other("text string", "select count(distinct text) as seen from load"))?;
    let traffic = Traffic::start(&taxi);

    let mut sent = 0;
    let mut grow = || {
        taxi.load(format!("{{\"text\":\"{sent}{}\"}}", "x".repeat(200_000)))?;
        sent += 1;
        rises_to("its result", sent, || taxi.stored_count("p", "other-out"))
    };
    (0..5).try_for_each(|_| grow())?;
    flows(&taxi)?;
    let mut lowest = f64::INFINITY;
    until("a move", || {
        // The limit follows the machine down, when other programs give memory back.
        let used = taxi.context("memory_bytes")?;
        if used < lowest - ROOM / 4.0 {
            lowest = used;
            taxi.offloads_above("max_memory", &format!("{}B", used + ROOM))?;
        }
        if used < lowest + 2.0 * ROOM {
            grow()?;
        }
        Ok(taxi.host("other")? == "cloud")
    })?;
    taxi.assert_first_to_leave("other", "max_memory");
    taxi.sends("other", "cloud")?;
    grow()?;
    taxi.check_counts(sent)?;
    traffic.settle(&taxi, &cloud).map(drop)
}
