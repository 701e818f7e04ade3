//! The commands that follow an installation.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::Result;

use crate::GAROA;

fn garoa(folder: &Path, args: &[&str]) -> Result<Output> {
    Ok(Command::new(GAROA).args(args).current_dir(folder).output()?)
}

#[test]
fn the_starter_passes_its_cases_and_finds_a_fever_in_its_data() -> Result<()> {
    let folder = tempfile::tempdir()?;
    assert!(garoa(folder.path(), &["init", "new/ward"])?.status.success());
    let ward = folder.path().join("new/ward");
    let tested = garoa(&ward, &["test", "."])?;
    assert!(tested.status.success(), "{tested:?}");
    let results = garoa(&ward, &["run", "ward.toml", "--input", "vitals=vitals.csv"])?.stdout;
    assert_eq!(String::from_utf8(results)?.matches(r#"{"patient":"bed12","temp":10"#).count(), 2);
    Ok(())
}

#[test]
fn init_writes_nothing_if_one_of_its_files_exists() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("vitals.csv"), "mine")?;
    let refused = garoa(folder.path(), &["init"])?;
    assert!(!refused.status.success());
    assert!(String::from_utf8(refused.stderr)?.contains("vitals.csv exists already"));
    assert_eq!(fs::read_dir(&folder)?.count(), 1);
    assert_eq!(fs::read_to_string(folder.path().join("vitals.csv"))?, "mine");
    Ok(())
}

#[test]
fn bash_completes_commands_and_flags() -> Result<()> {
    let complete = |words: &[&str]| {
        let script = r#"source <("$0" completions bash)
            COMP_WORDS=(garoa "$@") COMP_CWORD=$#
            _garoa garoa "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo -n "${COMPREPLY[*]}""#;
        anyhow::Ok(String::from_utf8(
            Command::new("bash").args(["-c", script, GAROA]).args(words).output()?.stdout,
        )?)
    };
    assert_eq!(complete(&["upg"])?, "upgrade");
    assert_eq!(complete(&["up", "--fr"])?, "--free-ports");
    Ok(())
}
