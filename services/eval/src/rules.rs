use std::path::Path;

use anyhow::{Context, bail};
use garoa_epl::Program;

/// Compiles a file of rules, and prints its errors and warnings.
pub fn load(path: &Path) -> anyhow::Result<Program> {
    let name = path.display().to_string();
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
    let compiled = Program::compile(&text, &[]);
    for diagnostic in compiled.as_ref().map_or_else(|errors| &errors[..], Program::warnings) {
        eprintln!("{}", diagnostic.render(&name, &text));
    }
    match compiled {
        Ok(program) if program.statements().is_empty() => bail!("{name} has no statements"),
        Ok(program) => Ok(program),
        Err(_) => bail!("{name} was refused"),
    }
}
