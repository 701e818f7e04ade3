//! A device with no battery clock.

use anyhow::Result;
use garoa_harness::WallClock;

use super::{cloud, taxi};
use crate::clock::{WATCHING, alarm_through, window_is_whole};
use crate::{send, with_file};

#[test]
#[ignore = "needs GAROA_STEPPED_BROKER"]
fn a_device_that_boots_in_1970_links_and_its_timers_run_on_other_nodes() -> Result<()> {
    let (cloud, clock) = (cloud()?, WallClock::new()?);
    let mut taxi = taxi(cloud.url(), &[], "", "")?;
    cloud.sees("taxi", true)?;
    with_file(&cloud, "deploy", &WATCHING.replace(r#"sender = "id""#, r#"sender = "id", on = "device""#))?;
    taxi.gets_pipeline()?;
    send(&taxi, "other", r#"{"n":0}"#)?;

    taxi.power_off()?;
    clock.set_to_1970()?;
    taxi.go_by(&clock)?;
    taxi.start_again()?;
    alarm_through(&taxi, &cloud, || Ok(()))?;
    alarm_through(&taxi, &cloud, || clock.set_ahead(0))?;
    window_is_whole(&cloud, 5)
}

#[test]
#[ignore = "needs GAROA_STEPPED_BROKER"]
fn a_host_needs_no_clock_in_common_with_the_home_of_its_work() -> Result<()> {
    let (cloud, clock) = (cloud()?, WallClock::new()?);
    let mut taxi = taxi(cloud.url(), &[], "", "")?;
    taxi.power_off()?;
    clock.set_ahead(9 * 3600)?;
    taxi.go_by(&clock)?;
    taxi.start_again()?;
    cloud.sees("taxi", true)?;
    let on_device = WATCHING.replace(r#"sender = "id""#, r#"sender = "id", on = "device""#);
    with_file(&cloud, "deploy", &on_device.replace("key =", "on = 'device'\nkey ="))?;
    taxi.gets_pipeline()?;
    taxi.sends("silent", "taxi")?;
    taxi.garoa(&["move", "taxi", "p", "silent", "--to", "cloud"])?;
    taxi.sends("silent", "cloud")?;
    alarm_through(&taxi, &cloud, || clock.set_ahead(0)).map(drop)
}
