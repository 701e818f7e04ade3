//! A device changes fogs, and the work that its fog hosted follows.

use anyhow::Result;
use garoa_harness::{Link, Signal, until};

use super::traffic::{Traffic, flows};
use super::{cloud, deploy, fog, taxi};
use crate::{operator_status, send, with_file};

#[test]
fn a_device_that_enters_another_region_goes_on_with_its_fog() -> Result<()> {
    let cloud = cloud()?;
    let east = fog("east", &cloud, r#"regions = ["wx4"]"#, "")?;
    let west = fog("west", &cloud, r#"regions = ["7nx"]"#, "")?;
    let taxi = taxi(cloud.url(), &[east.url(), west.url()], r#"location_file = "location""#, "")?;
    taxi.links_to("east")?;
    deploy(&cloud, &taxi, "")?;
    let traffic = Traffic::start(&taxi);
    taxi.move_to("fog")?;
    flows(&taxi)?;

    std::fs::write(taxi.folder().join("location"), "-8.05,-34.9")?;
    taxi.sends("tally", "west")?;
    taxi.assert_recorded("linked", "west", "is in its region");
    taxi.assert_recorded("moved", "west", "the link has gone from east to west");
    assert_eq!(taxi.own()?["fog"], "west");
    traffic.settle(&taxi, &cloud).map(drop)
}

#[test]
fn a_device_that_loses_its_fog_goes_on_with_the_next_and_at_last_with_the_cloud() -> Result<()> {
    let cloud = cloud()?;
    let (east, mut west) = (fog("east", &cloud, "", "")?, fog("west", &cloud, "", "")?);
    let link = Link::to(&east)?;
    let taxi = taxi(cloud.url(), &[link.url(), west.url()], "", "")?;
    taxi.links_to("east")?;
    deploy(&cloud, &taxi, "")?;
    let traffic = Traffic::start(&taxi);
    taxi.move_to("fog")?;
    flows(&taxi)?;

    link.black_hole();
    taxi.sends("tally", "west")?;
    taxi.assert_recorded("linked", "west", "the link to east was lost");
    flows(&taxi)?;
    west.stop(Signal::KILL)?;
    taxi.sends("tally", "cloud")?;
    let log = std::fs::read_to_string(taxi.folder().join("node/broker.log"))?;
    assert!(!log.contains("Loop detected"), "{log}");
    traffic.settle(&taxi, &cloud).map(drop)
}

#[test]
fn a_key_that_came_by_way_of_a_fog_that_is_lost_still_fires_its_timer() -> Result<()> {
    let cloud = cloud()?;
    let (mut east, west) = (fog("east", &cloud, "", "")?, fog("west", &cloud, "", "")?);
    let taxi = taxi(cloud.url(), &[east.url(), west.url()], "", "")?;
    taxi.links_to("east")?;
    let text = "name = 'p'
        source.events = { schema = 'id string, n long', sender = 'id', on = 'device' }
        operator.relay = { from = ['events'], on = 'fog', epl = 'select * from events' }
        sink.out.from = ['silent']
        [operator.silent]
        from = ['relay']
        key = 'id'
        epl = 'select a.n as n from pattern [every a=relay -> (timer:interval(6 sec) and not relay)]'";
    with_file(&cloud, "deploy", text)?;
    taxi.gets_pipeline()?;
    send(&taxi, "meter", r#"{"n":1}"#)?;
    until("the timer to be set", || Ok(operator_status(&cloud, "silent")?["counts"]["processed"] == 1))?;
    east.stop(Signal::KILL)?;
    assert_eq!(cloud.stored_count("p", "out")?, 0, "the fog was lost too late for this test");
    taxi.links_to("west")?;
    until("the alarm", || Ok(cloud.stored_count("p", "out")? == 1))
}
