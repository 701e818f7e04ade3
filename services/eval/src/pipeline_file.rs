//! Reads a pipeline file and the rule files and modules that it names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use garoa_logic::{MAX_MODULE_BYTES, ModuleFile};
use garoa_plan::{MAX_TEXT_BYTES, PipelineText};

pub fn read(path: &Path) -> Result<PipelineText> {
    let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
    let pipeline = PipelineText { file_name: path.display().to_string(), text, ..PipelineText::default() };
    let mut pipeline = pipeline.with_variables(|name| std::env::var(name).ok())?;
    for name in pipeline.named_files()? {
        pipeline.files.extend(beside(path, name, read_text)?);
    }
    for name in pipeline.named_modules()? {
        pipeline.modules.extend(beside(path, name, read_module)?);
    }
    pipeline.pipeline_name()?;
    Ok(pipeline)
}

/// `None` if there is no such file. The planner says so, with the line that names it.
fn beside<T>(pipeline: &Path, name: String, read: fn(&Path) -> io::Result<T>) -> Result<Option<(String, T)>> {
    let path = pipeline.with_file_name("").join(&name);
    match read(&path) {
        Ok(content) => Ok(Some((name, content))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

fn read_module(path: &Path) -> io::Result<ModuleFile> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_MODULE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(ModuleFile::new(bytes.into()))
}

fn read_text(path: &Path) -> io::Result<String> {
    garoa_input::read_text(File::open(path)?, MAX_TEXT_BYTES)
}
