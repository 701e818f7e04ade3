//! `garoa init`: the files of `examples/starter`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};

const FILES: [(&str, &str); 4] = [
    ("ward.toml", include_str!("../../../../examples/starter/ward.toml")),
    ("fever.epl", include_str!("../../../../examples/starter/fever.epl")),
    ("fever.cases", include_str!("../../../../examples/starter/fever.cases")),
    ("vitals.csv", include_str!("../../../../examples/starter/vitals.csv")),
];

pub fn run(dir: &Path) -> Result<()> {
    let files = FILES.map(|(name, text)| (dir.join(name), text));
    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        bail!("{} exists already, so nothing was written; name another folder", path.display());
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    for (path, text) in &files {
        let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    for (path, _) in &files {
        writeln!(std::io::stdout(), "{}", path.display())?;
    }
    eprintln!("In that folder, try `garoa test .` and `garoa run ward.toml --input vitals=vitals.csv`");
    Ok(())
}
