//! Whether ten times the work costs more than ten times as much.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use garoa_harness::{Node, Usage, rises_to, until};

use crate::admin::Admin;
use crate::report::{Figures, Report};
use crate::timing::SECOND;
use crate::{chain, keys, taxis};

/// At the cloud: seconds of CPU for the load, megabytes after it, and milliseconds for an upgrade.
type Costs = [f64; 3];
type Case = fn(&Path, u32) -> Result<Costs>;

const ROUNDS: usize = 3;

pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    report.say("What the cloud's node takes for a load, and the median time of five upgrades of all of it.");
    report.say(&format!("Each is the median of {ROUNDS} rounds."));
    report.table("Of | From | To | CPU, s | × | Memory, MB | × | Update time, ms | ×");
    let cases: [(_, _, Case); 3] =
        [("keys", 100_000, of_keys), ("operators", 4, of_operators), ("devices", 3, of_devices)];
    let mut steepest = 0.0;
    for (what, size, costs) in cases {
        let round = |_| Ok([costs(garoa, size)?, costs(garoa, 10 * size)?]);
        let rounds = Result::<Vec<_>>::from_iter((0..ROUNDS).map(round))?;
        let median = |size: usize, cost: usize| Figures::of(rounds.iter().map(|it| it[size][cost])).median;
        let [small, large] = [0, 1].map(|size| [0, 1, 2].map(|cost| median(size, cost)));
        let [cpu, memory, update] = [0, 1, 2].map(|it| large[it] / small[it]);
        row!(report, what, size, 10 * size, large[0], cpu, large[1], memory, large[2], update);
        steepest = cpu.max(memory).max(update).max(steepest);
    }
    report.at_most("the steepest rise", 10.0, steepest);
    Ok(())
}

fn costs(
    cloud: &Node,
    admin: &Admin,
    releases: [&str; 2],
    load: impl FnOnce() -> Result<()>,
) -> Result<Costs> {
    let began = Instant::now();
    let (usage, loaded) = Usage::of(cloud, load);
    let cpu = loaded.map(|()| usage.cores * began.elapsed().as_secs_f64())?;
    let times = [1, 0, 1, 0, 1].map(|next| cloud.block_on(admin.upgrade(releases[next])));
    Ok([cpu, usage.megabytes, Figures::of(Result::<Vec<_>>::from_iter(times)?).median])
}

/// Three events for each.
fn of_keys(garoa: &Path, count: u32) -> Result<Costs> {
    let (node, [old, new]) = (Node::start(garoa)?, keys::LENGTHS.map(keys::pipeline));
    costs(&node, &Admin::deploy(&node, &old)?, [&old, &new], || {
        keys::Windows::fill(&node, count, keys::Clock::Arrival).map(drop)
    })
}

fn of_operators(garoa: &Path, count: u32) -> Result<Costs> {
    let (node, text) = (Node::start(garoa)?, chain::pipeline(count, "static", "cloud"));
    let next = text.replace("hops + 1", "1 + hops");
    costs(&node, &Admin::deploy(&node, &text)?, [&text, &next], || {
        chain::latency(&node, count, "static", 3 * SECOND).map(drop)
    })
}

/// Each is a whole node, and sends ten events a second.
fn of_devices(garoa: &Path, count: u32) -> Result<Costs> {
    const EVENTS: u32 = 50;
    let text = "name = 'p'
        source.events.schema = 'n long'
        operator.low = { from = ['events'], on = 'device', epl = 'select n + 1 as n from events' }
        operator.top = { from = ['low'], epl = 'select n + 1 as n from low' }
        sink.out.from = ['top']";
    let cloud = taxis::cloud(garoa)?;
    let admin = Admin::deploy(&cloud, text)?;
    let start = |n| taxis::below(garoa, &cloud, &format!("d{n}"), "device", "");
    let devices = (0..count).map(start).collect::<Result<Vec<_>>>()?;
    devices.iter().try_for_each(|it| until("the pipeline to reach a device", || it.is_idle("p")))?;
    costs(&cloud, &admin, [text, &text.replace("+ 1", "+ 2")], || {
        for device in devices.iter().cycle().take((EVENTS * count) as usize) {
            device.block_on(device.client().publish("garoa.p.in.events", r#"{"n":0}"#.into()))?;
            std::thread::sleep(SECOND / 10 / count);
        }
        rises_to("the results", (EVENTS * count).into(), || cloud.stored_count("p", "out"))
    })
}
