//! Collects what is wrong with a pipeline, so that one attempt shows several mistakes.

use std::fmt;
use std::ops::Range;

use garoa_epl::{Diagnostic, Severity, closest};

use crate::PipelineText;
use crate::file::Word;

/// More than this would scroll the first, which is often the cause of the rest, out of sight.
const MAX_SHOWN: usize = 10;

/// Why a pipeline was refused, ready to print: file, line and cause.
#[derive(Clone, Debug)]
pub struct Refusal(pub(crate) String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

pub(crate) struct Report<'a> {
    pub text: &'a PipelineText,
    /// The pipeline file as it may be shown.
    shown: String,
    errors: Vec<String>,
    warnings: Vec<String>,
}

impl<'a> Report<'a> {
    pub fn new(text: &'a PipelineText) -> Self {
        Report { text, shown: without_logins(&text.text), errors: Vec::new(), warnings: Vec::new() }
    }

    pub fn error(&mut self, span: Range<usize>, message: impl Into<String>, help: Option<String>) {
        self.in_pipeline_file(Diagnostic { span, message: message.into(), help, severity: Severity::Error });
    }

    /// An error at a string that may hold a secret, and so is not shown.
    pub fn secret(&mut self, word: &Word, message: &str, help: &str) {
        let (span, mut text) = (word.span(), self.shown.clone());
        text.replace_range(span.clone(), &"*".repeat(span.len()));
        let (message, help) = (message.to_owned(), Some(help.to_owned()));
        self.in_file(
            &self.text.file_name,
            &text,
            &Diagnostic { span, message, help, severity: Severity::Error },
        );
    }

    pub fn warning(&mut self, span: Range<usize>, message: impl Into<String>, help: Option<String>) {
        self.in_pipeline_file(Diagnostic {
            span,
            message: message.into(),
            help,
            severity: Severity::Warning,
        });
    }

    /// An error at a word that is not among the `known` ones.
    pub fn unknown<'k>(&mut self, word: &Word, message: String, known: impl IntoIterator<Item = &'k str>) {
        let help = closest(word.get_ref(), known).map(|near| format!("did you mean `{near}`?"));
        self.error(word.span(), message, help);
    }

    /// A diagnostic whose span counts from the start of one of the pipeline file's strings.
    pub fn in_string(&mut self, string: &Word, mut diagnostic: Diagnostic) {
        let written = &self.text.text[string.span()];
        let place = |at| string.span().start + written_offset(written, string.get_ref(), at);
        diagnostic.span = place(diagnostic.span.start)..place(diagnostic.span.end);
        self.in_pipeline_file(diagnostic);
    }

    pub fn in_file(&mut self, name: &str, text: &str, diagnostic: &Diagnostic) {
        let list = match diagnostic.severity {
            Severity::Error => &mut self.errors,
            Severity::Warning => &mut self.warnings,
        };
        if list.len() < MAX_SHOWN {
            list.push(diagnostic.render(name, text).trim_end().to_owned());
        }
    }

    fn in_pipeline_file(&mut self, diagnostic: Diagnostic) {
        self.in_file(&self.text.file_name, &self.shown.clone(), &diagnostic);
    }

    pub fn refusal(&self) -> Refusal {
        Refusal(self.errors.join("\n\n"))
    }

    /// Stops here if there has been an error.
    pub fn verdict(&self) -> Result<(), Refusal> {
        if self.errors.is_empty() { Ok(()) } else { Err(self.refusal()) }
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.warnings
    }
}

/// A password in a URL must not show beside some other mistake on its line.
fn without_logins(text: &str) -> String {
    let hide = |rest: &str| {
        let url = rest.split(['"', ' ', '\n']).next().unwrap_or_default();
        let login = url.rfind('@').unwrap_or(0);
        "*".repeat(login) + &rest[login..]
    };
    let mut parts = text.split("://");
    Vec::from_iter(parts.next().map(str::to_owned).into_iter().chain(parts.map(hide))).join("://")
}

/// Where byte `at` of a TOML string's `value` stands in the string as `written`, with its quotes,
/// escapes and line continuations.
fn written_offset(written: &str, value: &str, at: usize) -> usize {
    let escapes = written.starts_with('"');
    let quotes = if written.starts_with("\"\"\"") || written.starts_with("'''") { 3 } else { 1 };
    let mut rest = &written[quotes..];
    for (index, wanted) in value.char_indices() {
        let width = loop {
            let mut chars = rest.chars();
            match (chars.next(), chars.next()) {
                (Some('\\'), Some(next)) if escapes => match next {
                    'x' => break 4,
                    'u' => break 6,
                    'U' => break 10,
                    _ if next.is_whitespace() => rest = rest[1..].trim_start(),
                    _ => break 2,
                },
                // A line break that TOML drops.
                (Some('\r' | '\n'), _) if !rest.starts_with(wanted) => rest = &rest[1..],
                _ => break wanted.len_utf8(),
            }
        };
        if index >= at {
            break;
        }
        rest = rest.get(width..).unwrap_or("");
    }
    written.len() - rest.len()
}
