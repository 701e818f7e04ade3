use std::fmt::Write;
use std::ops::Range;

/// Bytes in the text that was compiled.
pub type Span = Range<usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// A mistake, or a likely one, at a place in a text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Diagnostic {
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
    pub severity: Severity,
}

/// How many characters of a long line are shown before the span, and from its start.
const CONTEXT: usize = 70;

impl Diagnostic {
    pub fn error(span: Range<usize>, message: impl Into<String>) -> Diagnostic {
        Diagnostic { span, message: message.into(), help: None, severity: Severity::Error }
    }

    pub fn warning(span: Range<usize>, message: impl Into<String>) -> Diagnostic {
        Diagnostic { severity: Severity::Warning, ..Diagnostic::error(span, message) }
    }

    pub fn help(self, text: impl Into<String>) -> Diagnostic {
        Diagnostic { help: Some(text.into()), ..self }
    }

    /// Suggests the candidate closest to `word`, or else lists the first few.
    pub fn suggest<'a>(self, word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Diagnostic {
        let candidates: Vec<&str> = candidates.into_iter().collect();
        match (closest(word, candidates.iter().copied()), candidates.len()) {
            (Some(candidate), _) => self.help(format!("did you mean `{candidate}`?")),
            (None, 1) => self.help(format!("there is only `{}`", candidates[0])),
            (None, 2..=16) => self.help(format!("there are `{}`", candidates.join("`, `"))),
            (None, _) => self,
        }
    }

    /// The message, the place as `file:line:column`, the line, a caret and the help, with no final newline.
    pub fn render(&self, file_name: &str, text: &str) -> String {
        let start = text.floor_char_boundary(self.span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = 1 + text[..line_start].matches('\n').count();
        let before = text[line_start..start].trim_start_matches('\u{feff}');
        let after = text[start..].lines().next().unwrap_or("").trim_end();
        let column = before.chars().count() + 1;

        let mut left = printable(before.chars().skip(column.saturating_sub(CONTEXT)));
        if column > CONTEXT {
            left.insert(0, '…');
        }
        let right = printable(after.chars().take(CONTEXT));
        let more = if after.chars().nth(CONTEXT).is_some() { "…" } else { "" };
        let marked = &after[..after.floor_char_boundary(self.span.end.saturating_sub(start))];
        let carets = "^".repeat(printable(marked.chars().take(CONTEXT)).chars().count().max(1));

        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        let gutter = " ".repeat(line.to_string().len());
        let indent = " ".repeat(left.chars().count());
        let mut out = format!("{severity}: {}\n{gutter}--> {file_name}:{line}:{column}\n", self.message);
        _ = write!(out, "{line} | {left}{right}{more}\n{gutter} | {indent}{carets}");
        if let Some(help) = &self.help {
            _ = write!(out, " {help}");
        }
        out
    }
}

fn printable(characters: impl Iterator<Item = char>) -> String {
    characters.map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let tolerance = (word.chars().count() / 3).clamp(1, 4);
    candidates
        .into_iter()
        .filter(|candidate| word.len() <= 256 && candidate.len().abs_diff(word.len()) <= 4 * tolerance)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= tolerance && distance < word.len())
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caret_stands_under_the_span() {
        let text = "\u{feff}first\r\n\té celcius x\r\n";
        let start = text.find("celcius").unwrap();
        let error =
            Diagnostic::error(start..start + 7, "no such field").suggest("celcius", ["dev", "celsius"]);
        let expected =
            "error: no such field\n --> a.epl:2:4\n2 |  é celcius x\n  |    ^^^^^^^ did you mean `celsius`?";
        assert_eq!(error.render("a.epl", text), expected);
    }

    #[test]
    fn any_span_in_any_text_gives_four_short_lines() {
        let text = format!("é\r\n\n{}\r", "→".repeat(200));
        for start in 0..text.len() + 3 {
            for end in [0, start, start + 1, usize::MAX] {
                let rendered = Diagnostic::warning(start..end, "m").render("f", &text);
                assert_eq!(
                    rendered.lines().filter(|line| line.chars().count() < 150).count(),
                    4,
                    "{rendered}"
                );
            }
        }
    }
}
