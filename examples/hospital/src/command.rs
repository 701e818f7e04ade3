//! The demo as a command of `garoa demo`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use garoa_stage::Node;

use crate::averages::Averages;
use crate::criteria::Upgrade;
use crate::{demo, patients, units};

/// Upgrade a hospital's pipeline in mid-stream, and check every result
#[derive(Default, clap::Args)]
pub struct Demo {
    /// A folder of PhysioNet 2019 challenge files [default: generated patients]
    data: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    upgrade: Upgrade,
}

impl Demo {
    pub fn run(self, garoa: &Path) -> Result<()> {
        let Demo { data, upgrade } = self;
        let readings =
            data.map_or_else(|| Ok(patients::generate(3000, 36)), |folder| patients::read(&folder))?;
        let (ledger, averages) = match upgrade {
            Upgrade::Celsius => {
                units::run(garoa, &readings).map(|(ledger, averages)| (ledger, Vec::from(averages)))?
            }
            _ => (demo::run(&Node::start(garoa)?, upgrade, &readings)?, Vec::new()),
        };
        println!("Ledger\n{ledger}");
        averages.iter().for_each(|averages| println!("{averages}"));
        ensure!(ledger.balances() && averages.iter().all(Averages::balance), "the ledger is wrong");
        ensure!(
            upgrade.releases().iter().all(|it| ledger.judged_by(*it) > 0),
            "the upgrade did not fall in mid-stream"
        );
        println!("Every reading was judged once, in order, wholly by one release.");
        Ok(())
    }
}
