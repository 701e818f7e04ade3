//! `examples/cold-chain`, as its README runs it.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use garoa_harness::{Disk, Mosquitto, Postgres, Signal, output, until};
use serde_json::{Value, json};

use super::{cloud, fog, start};
use crate::bridges::server::Server;

static HOOK_IS_UP: AtomicBool = AtomicBool::new(false);

const REEFERS: [(&str, &str, &str); 2] =
    [("truck-1", "r1", "vaccines"), ("truck-2", "r2", r#"ice cream, "deluxe""#)];

/// Each round ends with three readings that are too warm for either load, which make one alarm.
fn send_round(broker: &Mosquitto, round: u64) -> Result<()> {
    for (truck, reefer, ..) in REEFERS {
        let reading = |n: u64| {
            let temp = if n < 7 { json!("-20,5") } else { json!(10 + round) };
            json!({ "ts": 1_772_445_600 + round * 10 + n, "unit": { "Temp": temp, "door": n % 2 } })
                .to_string()
        };
        let numbered =
            ["-s", "-V", "5", "-D", "publish", "user-property", "Garoa-Seq", &(round + 1).to_string()];
        let lines = Vec::from_iter((0..10).map(reading)).join("\n");
        broker.publish(&format!("fleet/{truck}/{reefer}"), &numbered, &lines)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs Mosquitto, PostgreSQL and root"]
fn its_rows_and_alarms_are_exact_through_outages_a_power_cut_and_an_upgrade() -> Result<()> {
    let (broker, mut database) = (Mosquitto::start()?, Postgres::start()?);
    let hook =
        Server::start(|_| Some(if HOOK_IS_UP.load(Ordering::Relaxed) { "200 OK" } else { "503 Down" }))?;
    let mut cloud = cloud()?;
    let secrets = format!("GAROA_SECRET_DB={}\nGAROA_SECRET_CHAT={}/hidden", Postgres::PASSWORD, hook.url);
    fs::write(cloud.folder().join("environment"), secrets)?;
    let cloud_disk = Disk::under(&mut cloud, "", 1000)?;
    let depot = fog("depot", &cloud, "", "")?;
    let above = format!("cloud = {:?}\nfogs = [{:?}]", cloud.url(), depot.url());
    let (mut first, second) =
        (start("truck-1", "device", &above, "")?, start("truck-2", "device", &above, "")?);
    let truck_disk = Disk::under(&mut first, "", 1000)?;
    [&first, &second].iter().try_for_each(|truck| truck.links_to("depot"))?;

    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/cold-chain"))?.flatten() {
        fs::copy(file.path(), cloud.folder().join(file.file_name()))?;
    }
    let settings = [
        ("SITE", "staging".into()),
        ("BROKER", format!("mqtt://127.0.0.1:{}", broker.port)),
        ("DATABASE", database.url()),
    ];
    let run = |node: &garoa_harness::Node, args: &[&str]| output(node.command(args).envs(settings.clone()));
    assert!(run(&cloud, &["test", "."])?.ends_with("2 passed, 0 failed\n"));
    run(&cloud, &["apply", "cold-chain.toml"])?;
    ["fleet/truck-1/+", "fleet/truck-2/+"].iter().try_for_each(|topic| broker.logs(topic, 1))?;
    let gives = |database: &Postgres, query: &str, expected: &str| {
        until(query, || {
            let found = database.query(query)?;
            ensure!(found.trim_end() == expected, "{found}");
            Ok(true)
        })
    };

    send_round(&broker, 0)?;
    gives(&database, "select count(*) from readings", "20")?;
    send_round(&broker, 1)?;
    database.crash();
    send_round(&broker, 2)?;
    database.start_again()?;
    send_round(&broker, 3)?;
    Disk::cut_power(vec![(&mut *cloud, &cloud_disk), (&mut *first, &truck_disk)], Duration::ZERO)?;
    send_round(&broker, 4)?;
    cloud.start_again().and(first.start_again())?;
    gives(&database, "select count(*) from readings", "100")?;
    until("the hook's outage to show", || Ok(cloud.garoa(&["status"])?.contains("503")))?;
    HOOK_IS_UP.store(true, Ordering::Relaxed);

    let file = cloud.folder().join("cold-chain.toml");
    fs::write(
        &file,
        fs::read_to_string(&file)?.replace("product, most\n", "product, most, unit.door as door\n"),
    )?;
    ["truck-1", "truck-2"].iter().try_for_each(|truck| cloud.sees(truck, true))?;
    run(&cloud, &["apply", "cold-chain.toml"])?;
    cloud.process("gateway")?.signal(Signal::KILL);
    send_round(&broker, 5)?;

    let readings = "select reefer, product, count(*), count(distinct ts), min(ts), sum(temp), count(door), \
                    count(*) filter (where door) from readings group by 1, 2 order by 1";
    let expected =
        REEFERS.map(|(_, reefer, product)| format!("{reefer}|{product}|60|60|1772445600000|-636|10|5"));
    gives(&database, readings, &expected.join("\n"))?;
    gives(
        &database,
        "select count(*), count(distinct (reefer, since)), sum(high) from stretches",
        "12|12|150",
    )?;
    let alarms = || {
        let text =
            |body: &str| serde_json::from_str::<Value>(body).unwrap()["text"].as_str().map(str::to_owned);
        BTreeMap::from_iter(
            hook.got("/hidden").iter().map(|it| (it.headers["webhook-id"].clone(), text(&it.body))),
        )
    };
    until("the alarms", || Ok(alarms().len() == 12))?;
    for (round, (_, reefer, product)) in (0..6).flat_map(|round| REEFERS.map(|it| (round, it))) {
        let text = format!("staging: {product} in {reefer} is at {}.0 °C", 10 + round);
        assert!(alarms().values().flatten().any(|it| it.starts_with(&text)), "{text} in {:?}", alarms());
    }
    let shown = cloud.garoa(&["status"])? + &fs::read_to_string(cloud.folder().join("node.log"))?;
    assert!(cloud.dead_letters("cold")?.is_empty() && !shown.contains("hidden"), "{shown}");
    Ok(())
}
