use garoa_event::Value;

use crate::diagnostic::{Diagnostic, Span};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Word,
    /// A name in backticks.
    Quoted,
    Literal(Value),
    Symbol,
    End,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
}

const PAIRS: [&str; 8] = ["->", "=>", "<=", ">=", "<>", "!=", "||", "&&"];
const SINGLES: &str = "()[]{},;.:#@*/%+-=<>|&^?!";

/// The tokens of `text`, ending with [`Kind::End`].
pub fn tokenize(text: &str) -> Result<Vec<Token>, Diagnostic> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let unclosed = |what: &str| Diagnostic::error(at..at + 1, format!("this {what} is never closed"));
        let (kind, length) = match first {
            _ if first.is_whitespace() || first == '\u{feff}' => (None, first.len_utf8()),
            '/' if rest.starts_with("//") => (None, rest.find(['\n', '\r']).unwrap_or(rest.len())),
            '/' if rest.starts_with("/*") => {
                (None, rest[2..].find("*/").ok_or_else(|| unclosed("comment"))? + 4)
            }
            '`' => (Some(Kind::Quoted), rest[1..].find('`').ok_or_else(|| unclosed("name"))? + 2),
            '\'' | '"' => {
                let (value, length) =
                    string(rest, first).map_err(|why| Diagnostic::error(at..at + 1, why))?;
                (Some(Kind::Literal(value.as_str().into())), length)
            }
            _ if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) => {
                let (value, length) = number(rest);
                let value =
                    value.ok_or_else(|| Diagnostic::error(at..at + length, "this number is out of range"))?;
                (Some(Kind::Literal(value)), length)
            }
            _ if is_word(first) => (Some(Kind::Word), span_of(rest, is_word)),
            _ if PAIRS.iter().any(|pair| rest.starts_with(pair)) => (Some(Kind::Symbol), 2),
            _ if SINGLES.contains(first) => (Some(Kind::Symbol), 1),
            _ => {
                let error =
                    Diagnostic::error(at..at + first.len_utf8(), format!("unexpected character {first:?}"));
                return Err(if "‘’“”".contains(first) {
                    error.help("use straight quotes")
                } else {
                    error
                });
            }
        };
        tokens.extend(kind.map(|kind| Token { kind, span: at..at + length }));
        at += length;
    }
    let end = tokens.last().map_or(0, |token| token.span.end);
    tokens.push(Token { kind: Kind::End, span: end..end });
    Ok(tokens)
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

fn span_of(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|c| !belongs(c)).unwrap_or(text.len())
}

fn string(text: &str, quote: char) -> Result<(String, usize), &'static str> {
    const UNCLOSED: &str = "this string is never closed";
    let mut value = String::new();
    let mut characters = text.char_indices().skip(1);
    loop {
        match characters.next().ok_or(UNCLOSED)? {
            (at, c) if c == quote => return Ok((value, at + 1)),
            (_, '\\') => match characters.next().ok_or(UNCLOSED)? {
                (at, 'u') if code_unit(&text[at - 1..]).is_some() => {
                    let units = (at - 1..).step_by(6).map_while(|at| code_unit(&text[at..]));
                    let decoded = char::decode_utf16(units).next().and_then(Result::ok);
                    let decoded = decoded.ok_or("this string has half of a surrogate pair")?;
                    value.push(decoded);
                    characters.nth(6 * decoded.len_utf16() - 3);
                }
                (_, c) => value.push(c),
            },
            (_, c) => value.push(c),
        }
    }
}

fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()
}

/// The number at the start of `text`, if it is in range, and its length.
fn number(text: &str) -> (Option<Value>, usize) {
    let narrowest = |number: i64| i32::try_from(number).map_or(Value::Long(number), Value::Int);
    if let Some(hex) = text.strip_prefix("0x") {
        let length = span_of(hex, |c| c.is_ascii_hexdigit());
        return (i64::from_str_radix(&hex[..length], 16).ok().map(narrowest), length + 2);
    }
    let digits = |from: usize| span_of(&text[from..], |c| c.is_ascii_digit());
    let whole = digits(0);
    let mut end = whole;
    if text[end..].starts_with('.') {
        end += 1 + digits(end + 1);
    }
    if text[end..].starts_with(['e', 'E']) {
        let exponent = end + 1 + usize::from(text[end + 1..].starts_with(['+', '-']));
        if digits(exponent) > 0 {
            end = exponent + digits(exponent);
        }
    }
    let double = || text[..end].parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Double);
    match &text[end..end + span_of(&text[end..], is_word)] {
        "l" | "L" if end == whole => (text[..end].parse().ok().map(Value::Long), end + 1),
        "d" | "D" | "f" | "F" => (double(), end + 1),
        _ if end == whole => (text[..end].parse().ok().map(narrowest), end),
        _ => (double(), end),
    }
}
