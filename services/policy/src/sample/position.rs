//! Where the node is, and how fast that changes.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use garoa_proto::Location;

use super::sensor::Sensor;

/// Files' times are too coarse to give a speed over less.
const SHORTEST_LEG: Duration = Duration::from_millis(100);
/// After this long with no new fix, the node may have stopped or may have lost the sky.
const STALE: Duration = Duration::from_secs(30);

pub enum Position {
    Fixed(Option<Location>),
    Followed { file: Sensor, fix: Option<(Location, SystemTime)>, speed: Option<f64> },
}

impl Position {
    pub fn new(fixed: Option<Location>, file: Option<PathBuf>) -> Position {
        match file {
            Some(file) => Position::Followed { file: Sensor::new(file), fix: None, speed: None },
            None => Position::Fixed(fixed),
        }
    }

    pub fn failure(&self) -> Option<(String, String)> {
        match self {
            Position::Fixed(_) => None,
            Position::Followed { file, .. } => file.failure(),
        }
    }

    /// The location, and the speed in metres a second. A speed goes by when the fixes were written, since
    /// by the samples' times a slow GPS would seem to stand and leap by turns.
    pub fn sample(&mut self, now: SystemTime) -> (Option<Location>, Option<f64>) {
        let (file, fix, speed) = match self {
            Position::Fixed(place) => return (*place, place.map(|_| 0.0)),
            Position::Followed { file, fix, speed } => (file, fix, speed),
        };
        let Some((to, written)) = file.read(parse_location) else { return (None, None) };
        match fix.and_then(|(from, before)| Some((from, written.duration_since(before).ok()?))) {
            Some((_, leg)) if leg < SHORTEST_LEG => {}
            Some((from, leg)) => {
                let metres = garoa_epl::distance(from.latitude, from.longitude, to.latitude, to.longitude);
                (*fix, *speed) = (Some((to, written)), Some(metres / leg.as_secs_f64()));
            }
            // The first fix, or the clock has been set back.
            None => (*fix, *speed) = (Some((to, written)), None),
        }
        let is_stale = now.duration_since(written).is_ok_and(|age| age > STALE);
        (Some(to), speed.filter(|speed| !is_stale && speed.is_finite()))
    }
}

pub fn parse_location(text: &str) -> Result<Location> {
    let degrees = |text: &str| text.trim().parse().ok();
    let place =
        text.split_once(',').and_then(|(latitude, longitude)| degrees(latitude).zip(degrees(longitude)));
    let (latitude, longitude) = place.context("a location is LAT,LON in degrees, such as -23.55,-46.63")?;
    location(latitude, longitude)
}

pub fn location(latitude: f64, longitude: f64) -> Result<Location> {
    ensure!(latitude.abs() <= 90.0, "a latitude is from -90 to 90, not {latitude}");
    ensure!(longitude.abs() <= 180.0, "a longitude is from -180 to 180, not {longitude}");
    Ok(Location { latitude, longitude })
}
