//! GiTo's two scenarios, by policy alone. Only quotas and load are set here; no move is asked for.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use garoa_stage::{Cap, Node, Usage, until};

use crate::city::City;
use crate::ledger::Ledger;
use crate::taxi::{Taxi, mean_response};

const LIMIT: Duration = Duration::from_secs(5);
const POLICIES: &str = r#"<policies>
  <policy type="simple" name="max_cep_response_time" value="5s" action="offloading" repetitions="3"/>
</policies>"#;
/// With no limit at all, a taxi would take a very slow host for a lost one, and leave.
const PATIENT: &str = r#"<policies>
  <policy type="simple" name="max_cep_response_time" value="1h" action="offloading"/>
</policies>"#;
const NO_POLICIES: &str = "<policies/>";
const QUICK: &str = "sample = '500ms'\ntimes.settle = '1s'\ntimes.stay = '1h'\n";
const RULE: &str = "operator taxi near ";
/// A taxi reports ever more often until its rule takes this much, so that it is the same load in any build.
const RULE_CORES: f64 = 0.04;
/// The share of what its rule needs that a weak taxi can give it.
const WEAKNESS: f64 = 0.5;
/// The positions that a taxi holds already, from its drive so far.
const WINDOW: u64 = 250_000;
const OTHERS: usize = 2;
const BEAT: Duration = Duration::from_millis(100);
const LOOK: Duration = Duration::from_secs(5);

pub fn tell(city: &City) -> Result<()> {
    println!("(a) A taxi's rule falls behind, and its policy allows {LIMIT:?}.");
    let first = Taxi::start(city, "taxi-1", QUICK, NO_POLICIES, BEAT)?;
    first.fill_window(WINDOW)?;
    let promoting = city.promote_every(Duration::from_secs(1), first.driven.clone());
    speed_up(&first);
    let (at_home, _weak) = weaken(&first)?;
    watch_move(&first, "fog-1", at_home)?;

    let percent = RULE_CORES * 100.0;
    println!("\n    {OTHERS} taxis with no engine join the fog, whose rules share {percent:.1}% of a core.");
    let start = |n| Taxi::start(city, &format!("other-{n}"), "switches.engine = false", PATIENT, BEAT);
    let others = (1..=OTHERS).map(start).collect::<Result<Vec<_>>>()?;
    others.iter().for_each(|other| other.set_rate(first.rate()));
    let _busy = Cap::on(&city.fog, RULE, RULE_CORES);
    watch_move(&first, "cloud", at_home)?;

    println!("\n(b) A second weak taxi finds the fog already busy.");
    let second = Taxi::start(city, "taxi-2", QUICK, NO_POLICIES, BEAT)?;
    let rate = first.rate();
    first.set_rate(0);
    second.fill_window(WINDOW)?;
    second.set_rate(rate);
    let (at_home, _weak) = weaken(&second)?;
    watch_move(&second, "cloud", at_home)?;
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

fn rule_cores(node: &Node, time: Duration) -> f64 {
    let rules = node.processes().into_iter().filter(|it| it.command.starts_with(RULE));
    Usage::over(&Vec::from_iter(rules.map(|rule| rule.pid)), || std::thread::sleep(time)).0.cores
}

fn speed_up(taxi: &Taxi) {
    // A checkpoint may fall in one look, and be taken for load.
    let steady = || rule_cores(&taxi.node, LOOK / 5).min(rule_cores(&taxi.node, LOOK / 5));
    taxi.set_rate(500);
    while let cores @ ..RULE_CORES = steady() {
        taxi.set_rate((taxi.rate() as f64 * (1.1 * RULE_CORES / cores).min(4.0)) as u64);
    }
}

/// Puts its policy in force and caps its rule. Gives what the taxi took while it still kept up.
fn weaken(taxi: &Taxi) -> Result<(Usage, Cap)> {
    let (at_home, needed) = Usage::of(&taxi.node, || rule_cores(&taxi.node, 2 * LOOK));
    println!(
        "    At {} positions a second, {} takes {at_home}. Its rule needs {:.1}%, and now gets {:.1}%.",
        taxi.rate(),
        taxi.name,
        needed * 100.0,
        needed * WEAKNESS * 100.0
    );
    std::fs::write(taxi.node.folder().join("slow.xml"), POLICIES)?;
    taxi.node.garoa(&["policy", "apply", "slow.xml", &taxi.name])?;
    Ok((at_home, Cap::on(&taxi.node, RULE, needed * WEAKNESS)))
}

/// Waits for the rule to leave its host, and compares before and after as the taxi's passenger would.
fn watch_move(taxi: &Taxi, to: &str, at_home: Usage) -> Result<()> {
    let (from, began) = (taxi.host()?, Instant::now());
    let (before, ()) = Usage::of(&taxi.node, || std::thread::sleep(LOOK));
    let wait = || {
        until("the policy to move the rule", || {
            std::thread::sleep(2 * BEAT);
            Ok(taxi.host()? == to)
        })
    };
    // A fog that accepts a window of this size, and then starves its copy, takes up nearly one whole wait.
    wait().or_else(|_| wait())?;

    let moved = Instant::now();
    until("the backlog to go", || {
        Ok(taxi.heard_since(moved).last().is_some_and(|it| it.response < LIMIT / 2))
    })?;
    let (recovered, took) = (Instant::now(), moved.elapsed());
    let (away, ()) = Usage::of(&taxi.node, || std::thread::sleep(2 * LOOK));
    let worst = taxi.heard_since(began).iter().map(|it| it.response).max().unwrap_or_default();
    let after = mean_response(&taxi.heard_since(recovered)).context("no offers")?;
    println!(
        "    {from} → {to}: offers took up to {worst:.1?}. From {took:.1?} after the move they take {after:.1?}."
    );
    println!("    The taxi took {before} before the move, and now takes {away}.");
    ensure!(after < LIMIT.min(worst), "the move did not help");
    if away.cores >= at_home.cores {
        println!("    That saves no CPU: this rule costs less to run than to send its input.");
    }
    ensure!(away.megabytes < at_home.megabytes, "the taxi takes no less memory than with its rule");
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
