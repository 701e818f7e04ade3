//! The battery's charge.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::sensor::Sensor;

pub struct Battery(Vec<Sensor>);

impl Battery {
    /// The named `file`, or else the machine's own batteries, if it has any.
    pub fn new(root: &Path, file: Option<PathBuf>) -> Battery {
        let files = file.map_or_else(|| built_in(root), |file| vec![file]);
        Battery(files.into_iter().map(Sensor::new).collect())
    }

    pub fn failures(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().filter_map(Sensor::failure)
    }

    /// From 0 to 1, and the mean where there are several.
    pub fn sample(&mut self) -> Option<f64> {
        let charges: Vec<f64> = self.0.iter_mut().filter_map(|sensor| Some(sensor.read(share)?.0)).collect();
        (!charges.is_empty()).then(|| charges.iter().sum::<f64>() / charges.len() as f64)
    }
}

fn built_in(root: &Path) -> Vec<PathBuf> {
    let supplies = fs::read_dir(root.join("sys/class/power_supply")).into_iter().flatten().flatten();
    let says = |supply: &Path, file, word| {
        fs::read_to_string(supply.join(file)).is_ok_and(|text| text.trim() == word)
    };
    supplies
        .map(|entry| entry.path())
        // A battery whose scope is a device powers a mouse or the like.
        .filter(|supply| says(supply, "type", "Battery") && !says(supply, "scope", "Device"))
        .map(|supply| supply.join("capacity"))
        .collect()
}

fn share(text: &str) -> Result<f64> {
    let percent = text.trim_end_matches('%').trim_end().parse::<f64>().ok();
    let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
    Ok(percent.context("it must hold a percentage from 0 to 100")? / 100.0)
}
