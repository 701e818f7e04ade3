//! GiTo's two scenarios, by policy alone. Only quotas and load are set here; no move is asked for.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use garoa_harness::until;

use crate::city::City;
use crate::ledger::Ledger;
use crate::quota::{Quota, rules};
use crate::taxi::{Taxi, mean_response};
use crate::usage;

const LIMIT: Duration = Duration::from_secs(5);
const POLICIES: &str = r#"<policies>
  <policy type="simple" name="max_cep_response_time" value="5s" action="offloading" repetitions="3"/>
</policies>"#;
const QUICK: &str = "sample = '500ms'\ntimes.settle = '1s'\n";
const DEVICE_CORES: f64 = 0.005;
const OTHERS: usize = 2;
const BEAT: Duration = Duration::from_millis(50);
const LOOK: Duration = Duration::from_secs(2);

pub fn tell(city: &City) -> Result<()> {
    println!("(a) A taxi's rule gets {}% of a core, and its policy allows {LIMIT:?}.", DEVICE_CORES * 100.0);
    let first = Taxi::start(city, "taxi-1", QUICK, POLICIES, BEAT)?;
    let promoting = city.promote_every(Duration::from_secs(1), first.driven.clone());
    let _weak = Quota::on(&first.node, DEVICE_CORES);
    overload(&first)?;
    watch_move(&first, "fog-1")?;

    let pids = Vec::from_iter(rules(city.fog.pid()).iter().map(|rule| rule.pid));
    let cores = 1.1 * usage::cores(&pids, || std::thread::sleep(LOOK)).0;
    println!(
        "\n    {OTHERS} taxis with no engine join the fog, whose rules get {:.1}% of a core.",
        cores * 100.0
    );
    let start = |n| Taxi::start(city, &format!("other-{n}"), "switches.engine = false", "<policies/>", BEAT);
    let others = (1..=OTHERS).map(start).collect::<Result<Vec<_>>>()?;
    others.iter().for_each(|other| other.set_rate(first.rate()));
    let _busy = Quota::on(&city.fog, cores);
    watch_move(&first, "cloud")?;

    println!("\n(b) A second weak taxi finds the fog already busy.");
    let second = Taxi::start(city, "taxi-2", QUICK, POLICIES, BEAT)?;
    let _weak = Quota::on(&second.node, DEVICE_CORES);
    second.set_rate(first.rate());
    overload(&second)?;
    watch_move(&second, "cloud")?;
    let has_refused = |entry: &serde_json::Value| entry["what"] == "refused" && entry["to"] == "fog-1";
    ensure!(
        second.status()?["journal"].as_array().is_some_and(|all| all.iter().any(has_refused)),
        "no refusal"
    );

    promoting.abort();
    drop(others);
    for taxi in [&first, &second] {
        println!("\n$ garoa nodes {}\n{}", taxi.name, city.cloud.garoa(&["nodes", &taxi.name])?);
        let ledger = close_books(city, taxi)?;
        println!("Ledger of {} positions and {ledger}", taxi.driven());
        ensure!(ledger.balances(), "the ledger is wrong");
    }
    Ok(())
}

/// Raises a taxi's positions until its rule falls behind.
fn overload(taxi: &Taxi) -> Result<()> {
    let mut raised = Instant::now();
    taxi.set_rate(taxi.rate().max(1000));
    until("the rule to fall behind", || {
        std::thread::sleep(BEAT);
        if raised.elapsed() > LOOK / 2 {
            taxi.set_rate(taxi.rate() * 3 / 2);
            raised = Instant::now();
        }
        Ok(taxi.status()?["context"]["measures"]["response"]["mean"].as_f64() > Some(1200.0))
    })?;
    println!("    At {} positions a second, {} falls behind.", taxi.rate(), taxi.name);
    Ok(())
}

/// Waits for the rule to leave its host, and compares before and after as the taxi's passenger would.
fn watch_move(taxi: &Taxi, to: &str) -> Result<()> {
    let (from, began) = (taxi.host()?, Instant::now());
    until("the policy to move the rule", || {
        std::thread::sleep(4 * BEAT);
        Ok(taxi.host()? == to)
    })?;

    let moved = Instant::now();
    let fresh =
        || Vec::from_iter(taxi.heard_since(moved).into_iter().filter(|it| it.at - it.response > moved));
    until("offers", || Ok(moved.elapsed() > LOOK && !fresh().is_empty()))?;
    let worst = taxi.heard_since(began).iter().map(|it| it.response).max().unwrap_or_default();
    let after = mean_response(&fresh()).unwrap_or_default();
    println!("    {from} → {to}: offers took up to {worst:.1?}, and now take {after:.1?}.");
    ensure!(after < LIMIT.min(worst), "the move did not help");
    Ok(())
}

/// Stops the taxi, and checks all that it was offered.
pub fn close_books(city: &City, taxi: &Taxi) -> Result<Ledger> {
    let settle = || until("the taxi to be idle", || taxi.node.is_idle("taxi"));
    taxi.set_rate(0);
    settle()?;
    city.promote(city.trace.at(taxi.driven() - 1));
    let promotions = city.promotions.with(|all| Vec::from_iter(all.iter().map(|promotion| promotion.at)));
    until("the last promotion", || {
        let status = taxi.node.status("taxi")?;
        let inlet = status["operators"]
            .as_array()
            .and_then(|all| all.iter().find(|it| it["kind"] == "inlet").cloned());
        Ok(inlet.is_some_and(|inlet| inlet["counts"]["processed"] == promotions.len()))
    })?;
    settle()?;
    let number = |value: &serde_json::Value| value.as_u64().unwrap_or(u64::MAX);
    let offers = taxi.node.results("taxi", "offers")?;
    ensure!(
        offers.len() as u64 == taxi.node.stored_count("taxi", "offers")?,
        "offers have expired unchecked"
    );
    let offers = Vec::from_iter(
        offers.iter().map(|it| (number(&it.event["p"]["id"]) as usize, number(&it.event["t"]["n"]))),
    );
    Ok(Ledger::new(&city.trace, taxi.driven(), &promotions, &offers))
}
