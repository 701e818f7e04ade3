//! GiTo's two scenarios, in which only quotas and load are set and no move is asked for, and then its largest window.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use garoa_stage::{Cap, Usage, until};
use serde_json::Value;

use crate::city::{City, PATTERN, SCORE};
use crate::ledger::Ledger;
use crate::scores::{self, Score};
use crate::taxi::{Taxi, mean_response};
use crate::traces::{Point, Trace};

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
/// A taxi drives on until its model takes this many times what the rest of it does, so that it is as heavy in any build.
const HEAVINESS: f64 = 5.0;
/// The share of what it needs that a weak node has.
const WEAKNESS: f64 = 0.5;
/// By so much GiTo's device had its CPU lowered.
const RELIEF: f64 = 3.5;
/// Positions a second.
const RATE: u64 = 10;
const OTHERS: usize = 2;
const BEAT: Duration = Duration::from_millis(500);
const LOOK: Duration = Duration::from_secs(5);

pub fn tell(program: &Path, trace: &Trace) -> Result<()> {
    heavy(&City::start(program, trace.clone(), SCORE)?)?;
    large(&City::start(program, trace.clone(), PATTERN)?)
}

fn heavy(city: &City) -> Result<()> {
    println!("(a) A taxi's model falls behind, and its policy allows {LIMIT:?}.");
    let first = Taxi::start(city, "taxi-1", QUICK, NO_POLICIES, BEAT)?;
    first.fill_window(1)?;
    let promoting = city.promote_every(BEAT, first.driven.clone());
    let (window, (at_home, weak)) = (make_heavy(&first)?, weaken(&first)?);
    watch_move(&first, [&first.name, "fog-1"], Instant::now(), at_home)?;

    println!("\n    {OTHERS} taxis with no engine join the fog, which has the CPU for one.");
    let (one, ()) = Usage::of(&city.fog, || sleep(LOOK));
    let joined = Instant::now();
    let start = |n| Taxi::start(city, &format!("other-{n}"), "switches.engine = false", PATIENT, BEAT);
    let others = (1..=OTHERS).map(start).collect::<Result<Vec<_>>>()?;
    others.iter().try_for_each(|other| other.fill_window(window))?;
    let _busy = Cap::on_whole(&city.fog, one.cores);
    watch_move(&first, ["fog-1", "cloud"], joined, at_home)?;
    promoting.abort();
    check_scores(city, &first, 0)?;
    let promoting = city.promote_every(BEAT, first.driven.clone());
    drop((weak, first));

    println!("\n(b) A second weak taxi finds the fog already busy.");
    let second = Taxi::start(city, "taxi-2", QUICK, NO_POLICIES, BEAT)?;
    second.fill_window(window)?;
    let since = city.promotions.with(|all| all.len());
    second.set_rate(RATE);
    let (at_home, _weak) = weaken(&second)?;
    watch_move(&second, [&second.name, "cloud"], Instant::now(), at_home)?;
    let has_refused = |entry: &Value| entry["what"] == "refused" && entry["to"] == "fog-1";
    ensure!(
        second.status()?["journal"].as_array().is_some_and(|all| all.iter().any(has_refused)),
        "no refusal"
    );

    promoting.abort();
    drop(others);
    check_scores(city, &second, since)
}

/// Stops the taxi, whose window was full by promotion number `since`.
fn check_scores(city: &City, taxi: &Taxi, since: usize) -> Result<()> {
    println!("\n$ garoa nodes {}\n{}", taxi.name, city.cloud.garoa(&["nodes", &taxi.name])?);
    let (promotions, offers) = stop(city, taxi)?;
    let score = |it: &Value| Score {
        promotion: number(&it["promotion"]) as usize,
        positions: number(&it["positions"]),
        score: it["score"].as_f64().unwrap_or(f64::NAN),
    };
    let scores = Vec::from_iter(offers.iter().map(score));
    scores::check(&city.trace, taxi.driven(), (&promotions, since), &scores)?;
    println!("All {} scores over {} positions are right.", scores.len(), taxi.driven());
    Ok(())
}

/// GiTo's own rule, whose weight is its window.
fn large(city: &City) -> Result<()> {
    println!(
        "\n(c) A taxi holds ten minutes of a position every millisecond, and its pattern is moved by hand."
    );
    let taxi = Taxi::start(city, "taxi-3", "", NO_POLICIES, Duration::from_millis(10))?;
    taxi.fill_window(600_000)?;
    taxi.set_rate(1000);
    let promoting = city.promote_every(3 * LOOK, taxi.driven.clone());
    let look = || (sleep(LOOK), Usage::of(&taxi.node, || sleep(3 * LOOK)).0).1;
    let at_home = look();
    taxi.node.garoa(&["move", &taxi.name, "taxi", "near", "--to", "fog-1"])?;
    let away = look();
    println!("    The taxi took {at_home}, and now takes {away}.");
    ensure!(away.megabytes < at_home.megabytes, "the taxi takes no less memory than with its rule");
    ensure!(away.cores < at_home.cores, "the taxi takes no less CPU than with its rule");
    promoting.abort();
    let ledger = close_books(city, &taxi)?;
    println!("    Ledger of {} positions and {ledger}", taxi.driven());
    ensure!(ledger.balances(), "the ledger is wrong");
    Ok(())
}

/// Gives the positions that this took.
fn make_heavy(taxi: &Taxi) -> Result<u64> {
    let rule = Vec::from_iter(
        taxi.node.processes().iter().filter(|it| it.command.starts_with(RULE)).map(|it| it.pid),
    );
    let mut window = 5000;
    loop {
        taxi.fill_window(window)?;
        taxi.set_rate(RATE);
        let (whole, (own, ())) = Usage::of(&taxi.node, || Usage::over(&rule, || sleep(LOOK)));
        let short_by = HEAVINESS * (whole.cores - own.cores) / own.cores;
        // One thread must still keep up with it.
        if short_by <= 1.0 || own.cores > 0.5 {
            return Ok(taxi.driven());
        }
        window = (taxi.driven() as f64 * (1.1 * short_by).min(5.0).min(0.55 / own.cores)) as u64;
    }
}

/// Puts its policy in force and caps it. Gives what it took while it still kept up.
fn weaken(taxi: &Taxi) -> Result<(Usage, Cap)> {
    let (at_home, ()) = Usage::of(&taxi.node, || sleep(LOOK));
    let (name, positions, cores) = (&taxi.name, taxi.driven(), at_home.cores * WEAKNESS);
    println!("    With {positions} positions, {name} takes {at_home}. It now gets {:.1}%.", cores * 100.0);
    std::fs::write(taxi.node.folder().join("slow.xml"), POLICIES)?;
    taxi.node.garoa(&["policy", "apply", "slow.xml", name])?;
    Ok((at_home, Cap::on_whole(&taxi.node, cores)))
}

/// Waits for the rule to leave its host, and compares before and after as the taxi's passenger would.
fn watch_move(taxi: &Taxi, [from, to]: [&str; 2], began: Instant, at_home: Usage) -> Result<()> {
    let wait = || {
        until("the policy to move the rule", || {
            sleep(BEAT);
            Ok(taxi.host()? == to)
        })
    };
    // A fog that accepts a window of this size, and then starves its copy, takes up nearly one whole wait.
    wait().or_else(|_| wait())?;

    let moved = Instant::now();
    let is_quick = || Ok(taxi.heard_since(moved).last().is_some_and(|it| it.response < LIMIT / 2));
    until("the backlog to go", is_quick).or_else(|_| until("the backlog to go", is_quick))?;
    let (recovered, took) = (Instant::now(), moved.elapsed());
    let (away, ()) = Usage::of(&taxi.node, || sleep(2 * LOOK));
    let worst = taxi.heard_since(began).iter().map(|it| it.response).max().unwrap_or_default();
    let after = mean_response(&taxi.heard_since(recovered)).context("no offers")?;
    println!(
        "    {from} → {to}: offers took up to {worst:.1?}. From {took:.1?} after the move they take {after:.1?}."
    );
    let relief = at_home.cores / away.cores;
    println!("    The taxi now takes {away}, which is {relief:.1} times less CPU than it needed.");
    ensure!(after < LIMIT.min(worst), "the move did not help");
    ensure!(relief >= RELIEF, "the taxi's CPU has not fallen {RELIEF} times");
    Ok(())
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(u64::MAX)
}

/// Stops the taxi, and checks all the matches of its pattern.
pub fn close_books(city: &City, taxi: &Taxi) -> Result<Ledger> {
    let (promotions, offers) = stop(city, taxi)?;
    let offers =
        Vec::from_iter(offers.iter().map(|it| (number(&it["p"]["id"]) as usize, number(&it["t"]["n"]))));
    Ok(Ledger::new(&city.trace, taxi.driven(), &promotions, &offers))
}

/// Ends with a promotion that follows all its positions. Gives all the promotions, and all that it was offered.
fn stop(city: &City, taxi: &Taxi) -> Result<(Vec<Point>, Vec<Value>)> {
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
    let offers = taxi.node.results("taxi", "offers")?;
    ensure!(
        offers.len() as u64 == taxi.node.stored_count("taxi", "offers")?,
        "offers have expired unchecked"
    );
    Ok((promotions, offers.into_iter().map(|it| it.event).collect()))
}
