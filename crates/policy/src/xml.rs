//! XML text as a small tree that remembers where each name and value stood.

use std::ops::Range;

use garoa_epl::Diagnostic;
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::attributes::AttrError;
use quick_xml::events::{BytesStart, Event};

use crate::report::Report;

/// A policy file needs three levels. The rest lets a misplaced element be reported as such.
const MAX_DEPTH: usize = 8;

pub(crate) struct Word {
    pub text: String,
    pub span: Range<usize>,
}

impl Word {
    pub fn is(&self, name: &str) -> bool {
        self.text.eq_ignore_ascii_case(name)
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(self.span.clone(), message)
    }

    pub fn warning(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::warning(self.span.clone(), message)
    }

    /// The entry of `table` that this word names. `what` is such as "an action".
    pub fn choose<T: Copy>(
        &self,
        what: &str,
        table: &[(&'static str, T)],
    ) -> Result<(&'static str, T), Diagnostic> {
        table.iter().copied().find(|(name, _)| self.is(name)).ok_or_else(|| {
            let error = self.error(format!("`{}` is not {what}", self.text.escape_debug()));
            error.suggest(&self.text, table.iter().map(|(name, _)| *name))
        })
    }

    /// A whole number from 1 up.
    pub fn count(&self, attribute: &str) -> Result<u32, Diagnostic> {
        let count = self.text.parse().ok().filter(|count| (1..=1_000_000).contains(count));
        count.ok_or_else(|| self.error(format!("`{attribute}` must be a whole number from 1 to 1000000")))
    }
}

pub(crate) struct Element {
    pub name: Word,
    pub line: usize,
    attributes: Vec<(Word, Word)>,
    pub children: Vec<Element>,
}

impl Element {
    pub fn get(&self, attribute: &str) -> Option<&Word> {
        self.attributes.iter().find(|(name, _)| name.is(attribute)).map(|(_, value)| value)
    }

    pub fn require(&self, attribute: &str, example: &str) -> Result<&Word, Diagnostic> {
        self.get(attribute).ok_or_else(|| {
            let error = self.name.error(format!("this <{}> has no `{attribute}`", self.name.text));
            error.help(format!(r#"add one, such as {attribute}="{example}""#))
        })
    }

    /// Reports the attributes that are not `known`. `what` is such as "a composed policy".
    pub fn allow(&self, report: &mut Report, what: &str, known: &[&str]) {
        for (name, _) in &self.attributes {
            // Editors add these, to find a schema.
            let is_for_editors = name.text.starts_with("xmlns") || name.text.starts_with("xsi:");
            if !is_for_editors && !known.iter().any(|known| name.is(known)) {
                let error = name.error(format!("{what} has no attribute `{}`", name.text.escape_debug()));
                report.add(error.suggest(&name.text, known.iter().copied()));
            }
        }
    }

    /// The children called `name`. Others are reported.
    pub fn children_called(&self, report: &mut Report, name: &'static str) -> Vec<&Element> {
        let (wanted, others): (Vec<_>, Vec<_>) = self.children.iter().partition(|child| child.name.is(name));
        for Element { name: other, .. } in others {
            let message = format!("<{}> does not belong in <{}>", other.text.escape_debug(), self.name.text);
            report.add(other.error(message).suggest(&other.text, [name]));
        }
        wanted
    }
}

/// The root element. Broken XML ends the reading, since nothing after it can be trusted.
pub(crate) fn parse(text: &str) -> Result<Element, Diagnostic> {
    let mut reader = Reader::from_str(text);
    // They are compared below, whatever their letter case.
    reader.config_mut().check_end_names = false;
    let (mut open, mut root) = (Vec::<Element>::new(), None);
    let mut line = 1;
    loop {
        let start = reader.buffer_position() as usize;
        let event = reader.read_event().map_err(|error| {
            let at = reader.error_position() as usize;
            Diagnostic::error(at..at, format!("this is not well-formed XML: {error}"))
        })?;
        let span = start..reader.buffer_position() as usize;
        let written = text.get(span.clone()).unwrap_or_default();
        let closed = match event {
            Event::Start(_) | Event::Empty(_) if root.is_some() => {
                let error = Diagnostic::error(span, "this stands after the end of the outermost element");
                return Err(error.help("every policy goes inside one <policies>"));
            }
            Event::Start(_) if open.len() == MAX_DEPTH => {
                let error =
                    Diagnostic::error(span, format!("elements are nested more than {MAX_DEPTH} deep"));
                return Err(error.help("does one above lack the `/` of `/>`?"));
            }
            Event::Start(tag) => {
                open.push(element(&tag, start + 1, line)?);
                None
            }
            Event::Empty(tag) => Some(element(&tag, start + 1, line)?),
            Event::End(tag) => match open.pop() {
                Some(element) if element.name.is(&tag) => Some(element),
                Some(element) => return Err(unclosed(&element, &format!("{written} on line {line}"))),
                None => return Err(Diagnostic::error(span, "this closes nothing")),
            },
            Event::DocType(_) if written.contains('[') => {
                let error = Diagnostic::error(span, "a DOCTYPE may not declare entities or anything else");
                return Err(error.help("remove it, and write the values in place"));
            }
            Event::Text(_) if written.trim().is_empty() => None,
            Event::Text(_) | Event::CData(_) | Event::GeneralRef(_) => {
                let error = Diagnostic::error(
                    span.end - written.trim_start().len()..span.end,
                    "text has no meaning here",
                );
                return Err(error.help("values go in attributes, and remarks between <!-- and -->"));
            }
            Event::Comment(_) | Event::Decl(_) | Event::PI(_) | Event::DocType(_) => None,
            Event::Eof => break,
        };
        line += written.matches('\n').count();
        match (closed, open.last_mut()) {
            (Some(element), Some(parent)) => parent.children.push(element),
            (Some(element), None) => root = Some(element),
            (None, _) => {}
        }
    }
    if let Some(element) = open.last() {
        return Err(unclosed(element, "the end of the file"));
    }
    root.ok_or_else(|| {
        Diagnostic::error(0..0, "there is no <policies> element").help("for no policies, write <policies/>")
    })
}

fn unclosed(element: &Element, limit: &str) -> Diagnostic {
    let (name, limit) = (element.name.text.escape_debug(), limit.escape_debug());
    element
        .name
        .error(format!("<{name}> is not closed before {limit}"))
        .help(format!("end it with `/>` or </{name}>"))
}

/// `start` is where the tag's name begins.
fn element(tag: &BytesStart, start: usize, line: usize) -> Result<Element, Diagnostic> {
    // The reader lends slices of the tag, so their addresses give their places.
    let word = |part: &str| {
        let at = start + part.as_ptr().addr().saturating_sub(tag.as_ptr().addr());
        Word { text: part.to_owned(), span: at..at + part.len() }
    };
    let mut element =
        Element { name: word(tag.name().as_ref()), line, attributes: Vec::new(), children: Vec::new() };
    for attribute in tag.attributes().with_checks(false) {
        let attribute = attribute.map_err(|error| broken_attribute(&error, start))?;
        let (name, mut value) = (word(attribute.key.as_ref()), word(&attribute.value));
        if element.get(&name.text).is_some() {
            return Err(name.error(format!("`{}` is given twice", name.text.escape_debug())));
        }
        let unescaped = unescape(&attribute.value).map_err(|_| {
            value.error("entities are not expanded").help("write the value in place, and `&` as `&amp;`")
        })?;
        value.text = unescaped.trim().to_owned();
        element.attributes.push((name, value));
    }
    Ok(element)
}

fn broken_attribute(error: &AttrError, start: usize) -> Diagnostic {
    let (at, problem) = match *error {
        AttrError::ExpectedName(at) | AttrError::Duplicated(at, _) => (at, "an attribute's name is expected"),
        AttrError::ExpectedEq(at) => (at, "an `=` is expected, or a quote is missing further back"),
        AttrError::ExpectedValue(at) => (at, "a value is expected"),
        AttrError::UnquotedValue(at) => (at, "a value needs straight quotes"),
        AttrError::ExpectedQuote(at, _) => (at, "a quote is not closed"),
    };
    Diagnostic::error(start + at..start + at, format!("this is not well-formed XML: {problem}"))
        .help(r#"write it like name="value""#)
}
