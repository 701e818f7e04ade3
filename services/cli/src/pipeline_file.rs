//! Reads a pipeline file and the rule files that it names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use garoa_plan::{MAX_TEXT_BYTES, PipelineText};

pub fn read(path: &Path) -> Result<PipelineText> {
    let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut pipeline =
        PipelineText { file_name: path.display().to_string(), text, ..PipelineText::default() };
    for name in pipeline.named_files()? {
        let beside = path.with_file_name("").join(&name);
        match read_text(&beside) {
            Ok(text) => drop(pipeline.files.insert(name, text)),
            // The planner says so, with the line that names it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", beside.display())),
        }
    }
    pipeline.pipeline_name()?;
    Ok(pipeline)
}

/// Reads just enough past the limit for the planner to refuse it.
fn read_text(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(File::open(path)?.take(2 * MAX_TEXT_BYTES as u64))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
