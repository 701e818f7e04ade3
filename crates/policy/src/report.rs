//! Collects what is wrong with a policy file, so that one attempt shows several mistakes.

use std::fmt;

use garoa_epl::{Diagnostic, Severity};

/// More than this would scroll the first, which is often the cause of the rest, out of sight.
const MAX_SHOWN: usize = 10;

/// Why a policy file was refused, ready to print: file, line and cause.
#[derive(Clone, Debug)]
pub struct Refusal(pub(crate) String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

#[derive(Default)]
pub(crate) struct Report(Vec<Diagnostic>);

impl Report {
    pub fn add(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// Notes a mistake, and lets the caller go on to find others.
    pub fn ok<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.add(diagnostic)).ok()
    }

    /// The warnings, unless there has been an error.
    pub fn verdict(mut self, file_name: &str, text: &str) -> Result<Vec<String>, Refusal> {
        self.0.sort_by_key(|diagnostic| diagnostic.span.start);
        let rendered = |severity| -> Vec<String> {
            let shown = self.0.iter().filter(|diagnostic| diagnostic.severity == severity).take(MAX_SHOWN);
            shown.map(|diagnostic| diagnostic.render(file_name, text)).collect()
        };
        let errors = rendered(Severity::Error);
        if errors.is_empty() { Ok(rendered(Severity::Warning)) } else { Err(Refusal(errors.join("\n\n"))) }
    }
}
