//! The body of a webhook's request. `{field}` stands for a result's value, which is escaped for where it stands.
//!
//! ```text
//! {"text": "{truck} is at {temp}", "temp": {temp}}      in JSON, a value is text within quotes, and JSON outside them
//! reefer,truck={truck} temp={temp} {ts}                 in InfluxDB's line protocol, a null tag or field is left out
//! ```

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::variables::{Secrets, secret, secret_at};

const JSON: &str = "application/json";
/// The whole result.
const ALL: &str = "*";

pub struct Template {
    /// Without any, the body is the result as it is.
    tokens: Vec<Token>,
    syntax: Syntax,
    pub content_type: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Json,
    LineProtocol,
    Form,
    Markup,
    Csv,
    Text,
}

struct Token {
    piece: Piece,
    is_quoted: bool,
    /// It follows a backslash.
    is_escaped: bool,
}

#[derive(PartialEq)]
enum Piece {
    Char(char),
    Field(String),
    Secret(String),
}

/// A result, with what else a body or a topic may name.
pub struct Subject<'a> {
    pub json: &'a [u8],
    pub key: Option<&'a str>,
    pub node: &'a str,
}

impl Subject<'_> {
    /// Whether this stands for something, whatever the result's fields.
    pub(crate) fn has(name: &str) -> bool {
        [ALL, "key", "node"].contains(&name)
    }

    /// Gives a function from names to values. A field comes before anything else of its name.
    pub(crate) fn values(&self) -> impl Fn(&str) -> Value {
        let event: Value = serde_json::from_slice(self.json).unwrap_or_default();
        move |name| {
            let nested = || name.split('.').try_fold(&event, |record, name| record.get(name));
            match (event.get(name).or_else(nested), name) {
                (Some(value), _) => value.clone(),
                (_, ALL) => event.clone(),
                (_, "key") => self.key.into(),
                (_, "node") => self.node.into(),
                _ => Value::Null,
            }
        }
    }
}

impl Token {
    /// Whether it is this character, and part of the syntax.
    fn is(&self, c: char) -> bool {
        self.piece == Piece::Char(c) && !self.is_quoted && !self.is_escaped
    }
}

/// The name in `{name}` or `{{name}}` at the start of `text`, and their length. An odd name is in backticks.
fn placeholder(text: &str) -> Option<(&str, usize)> {
    [("{{", "}}"), ("{", "}")].into_iter().find_map(|(open, close)| {
        let rest = text.strip_prefix(open)?.trim_start_matches(' ');
        let (name, rest) = match rest.strip_prefix('`') {
            Some(rest) => rest.split_once('`')?,
            None => rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && !"_-.*".contains(c))?),
        };
        let rest = rest.trim_start_matches(' ').strip_prefix(close).filter(|_| !name.is_empty())?;
        Some((name, text.len() - rest.len()))
    })
}

fn tokens(mut text: &str) -> Vec<Token> {
    let (mut tokens, mut is_quoted, mut is_escaped) = (Vec::new(), false, false);
    while let Some(c) = text.chars().next() {
        let (piece, length) = match (secret_at(text), placeholder(text)) {
            (Some((name, length)), _) => (Piece::Secret(name.into()), length),
            (_, Some((name, length))) => (Piece::Field(name.into()), length),
            _ => (Piece::Char(c), c.len_utf8()),
        };
        is_quoted ^= c == '"' && !is_escaped;
        tokens.push(Token { piece, is_quoted, is_escaped });
        (text, is_escaped) = (&text[length..], c == '\\' && !is_escaped);
    }
    tokens
}

fn lines(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    tokens.split(|it| it.is('\n')).filter(|line| !line.is_empty())
}

/// A series, its fields and perhaps a time.
fn is_point(line: &[Token]) -> bool {
    let are_fields =
        |fields: &[Token]| fields.split(|it| it.is(',')).all(|it| it.iter().any(|it| it.is('=')));
    match Vec::from_iter(line.split(|it| it.is(' ')))[..] {
        [[_, ..], fields] | [[_, ..], fields, [Token { piece: Piece::Field(_), .. }, ..]] => {
            are_fields(fields)
        }
        _ => false,
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Puts a backslash before each of the `special` characters. No line break is left.
fn backslashed(text: &str, special: &str) -> String {
    let escape = |c| match c {
        '\n' => "\\n".into(),
        '\r' => "\\r".into(),
        '\0' => char::REPLACEMENT_CHARACTER.into(),
        c if c == '\\' || special.contains(c) => format!("\\{c}"),
        c => c.to_string(),
    };
    text.chars().map(escape).collect()
}

impl Template {
    /// Without a content type, a body is JSON if it begins as that does, and otherwise plain text.
    pub(crate) fn new(body: Option<&str>, content_type: Option<&str>) -> Template {
        let tokens = body.map(|body| tokens(body.trim())).unwrap_or_default();
        let looks_like_json =
            tokens.first().is_none_or(|it| it.is('{') || it.is('[') || it.piece == Piece::Field(ALL.into()));
        let content_type =
            content_type.unwrap_or(if looks_like_json { JSON } else { "text/plain; charset=utf-8" });
        let is = |word| content_type.to_ascii_lowercase().contains(word);
        let syntax = match () {
            () if tokens.is_empty() || is("json") => Syntax::Json,
            () if is("urlencoded") => Syntax::Form,
            () if is("xml") || is("html") => Syntax::Markup,
            () if is("csv") => Syntax::Csv,
            () if lines(&tokens).all(is_point) => Syntax::LineProtocol,
            () => Syntax::Text,
        };
        Template { tokens, syntax, content_type: content_type.into() }
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.tokens
            .iter()
            .filter_map(|it| if let Piece::Field(name) = &it.piece { Some(&**name) } else { None })
    }

    /// Says why no result could give a well-formed body, if so.
    pub(crate) fn check(&self, is_batched: bool) -> Result<(), String> {
        let sample = self.render(&Subject { json: b"{}", key: None, node: "" }, &|_| Some("x".into()));
        match self.syntax {
            Syntax::Json => serde_json::from_slice::<Value>(&sample?)
                .map(drop)
                .map_err(|error| format!("with its values, the body is not JSON: {error}")),
            Syntax::Form | Syntax::Markup if is_batched => {
                Err("several such bodies do not make one, so they cannot go in batches".into())
            }
            _ => Ok(()),
        }
    }

    /// One result's part of a body.
    pub fn render(&self, subject: &Subject, secrets: Secrets) -> Result<Vec<u8>, String> {
        if self.tokens.is_empty() {
            return Ok(subject.json.into());
        }
        let values = subject.values();
        let value = |token: &Token| match &token.piece {
            Piece::Char(_) => None,
            Piece::Field(name) => Some(values(name)),
            Piece::Secret(name) => Some(secret(name, secrets).ok().into()),
        };
        let body = match self.syntax {
            Syntax::LineProtocol => {
                let points = Vec::from_iter(lines(&self.tokens).filter_map(|line| point(line, &value)));
                (!points.is_empty()).then(|| points.join("\n")).ok_or("it has no value to make a point of")?
            }
            _ => write(&self.tokens, &value, |token, value| Some(self.escape(token, value)))
                .unwrap_or_default(),
        };
        Ok(body.into())
    }

    /// Fails if one that it names is not set.
    pub fn check_secrets(&self, secrets: Secrets) -> Result<(), String> {
        self.tokens.iter().try_for_each(|it| {
            if let Piece::Secret(name) = &it.piece { secret(name, secrets).map(drop) } else { Ok(()) }
        })
    }

    /// A batch: an array in JSON, and otherwise a line for each.
    pub fn join(&self, parts: &[Vec<u8>]) -> Vec<u8> {
        match self.syntax == Syntax::Json && !self.content_type.contains("ndjson") {
            true => [&b"["[..], &parts.join(&b','), b"]"].concat(),
            false => [parts.join(&b'\n'), "\n".into()].concat(),
        }
    }

    fn escape(&self, token: &Token, value: &Value) -> String {
        let text = text(value);
        match self.syntax {
            Syntax::Json if token.is_quoted => {
                let quoted = Value::from(text).to_string();
                quoted[1..quoted.len() - 1].into()
            }
            Syntax::Json => value.to_string(),
            Syntax::Form => utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string(),
            Syntax::Markup => String::from_iter(text.chars().map(|c| match c {
                '&' | '<' | '>' | '"' | '\'' | '\n' | '\r' | '\t' => format!("&#{};", u32::from(c)),
                c if c.is_control() => char::REPLACEMENT_CHARACTER.into(),
                c => c.into(),
            })),
            Syntax::Csv if token.is_quoted => text.replace('"', "\"\""),
            Syntax::Csv if text.contains([',', ';', '\t', '"', '\n', '\r']) => {
                format!("\"{}\"", text.replace('"', "\"\""))
            }
            Syntax::Csv => text,
            Syntax::Text | Syntax::LineProtocol => text.replace(char::is_control, " "),
        }
    }
}

/// `None` if `escape` has nothing for one of the values.
fn write(
    tokens: &[Token],
    value: &impl Fn(&Token) -> Option<Value>,
    escape: impl Fn(&Token, &Value) -> Option<String>,
) -> Option<String> {
    let mut written = String::new();
    for token in tokens {
        match token.piece {
            Piece::Char(c) => written.push(c),
            _ => written += &escape(token, &value(token)?)?,
        }
    }
    Some(written)
}

/// One line of the line protocol. `None` if it would have no measurement, or no field.
fn point(line: &[Token], value: &impl Fn(&Token) -> Option<Value>) -> Option<String> {
    let name = |tokens, special| {
        write(tokens, value, |_, it| Some(backslashed(&text(it), special)).filter(|it| !it.is_empty()))
    };
    let field = |tokens: &[Token]| {
        let (key, rest) = tokens.split_at(tokens.iter().position(|it| it.is('='))?);
        let written = write(rest, value, |token, value| match value {
            Value::Null => None,
            _ if token.is_quoted => Some(backslashed(&text(value), "\"")),
            // The protocol has no such doubles.
            Value::String(text) if ["NaN", "Infinity", "-Infinity"].contains(&&**text) => None,
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => Some(format!("\"{}\"", backslashed(&text(value), "\""))),
        });
        Some(write(key, value, |_, it| Some(backslashed(&text(it), ", =")))? + &written?)
    };
    let millis = |_: &Token, value: &Value| match value {
        Value::String(text) => garoa_input::parse_time(text).map(|it| it.to_string()),
        other => other.as_i64().or(other.as_f64().map(|it| it as i64)).map(|it| it.to_string()),
    };

    let mut sections = line.split(|it| it.is(' '));
    let mut series = sections.next()?.split(|it| it.is(','));
    let measurement = name(series.next()?, ", #")?;
    let series = Vec::from_iter([measurement].into_iter().chain(series.filter_map(|tag| name(tag, ", ="))));
    let fields = Vec::from_iter(sections.next()?.split(|it| it.is(',')).filter_map(field));
    let time = sections.next().and_then(|time| write(time, value, millis));
    (!fields.is_empty())
        .then(|| Vec::from_iter([series.join(","), fields.join(",")].into_iter().chain(time)).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESULT: &str = r#"{"nul":"a\u0000","s":"a\"b;\n<c>, d=\\","v":1.5,"none":null,"gps":{"lat":2},"at":"1970-01-01T00:00:01Z","x y":"{v}"}"#;

    fn body(template: &str, content_type: Option<&str>) -> Result<String, String> {
        let template = Template::new(Some(template), content_type);
        template.check(false)?;
        let subject = Subject { json: RESULT.as_bytes(), key: Some("k"), node: "n" };
        Ok(String::from_utf8(template.render(&subject, &|_| Some("se\"cret".into()))?).unwrap())
    }

    #[test]
    fn values_stay_data_in_each_kind_of_body() {
        for (content_type, template, expected) in [
            (
                None,
                r#"{"t":"\"{s}{none}","s":{s},"n":{none},"g":{gps}}"#,
                r#"{"t":"\"a\"b;\n<c>, d=\\","s":"a\"b;\n<c>, d=\\","n":null,"g":{"lat":2}}"#,
            ),
            (
                None,
                r#"{"a":{"v":{{ v }}},"b":"{key} {node} {gps.lat} {`x y`} ${GAROA_SECRET_A}"}"#,
                r#"{"a":{"v":1.5},"b":"k n 2 {v} se\"cret"}"#,
            ),
            (
                None,
                r#"m,t={s},u={none} v={v},s={s},q="{s}",n={none}i {at}"#,
                r#"m,t=a"b;\n<c>\,\ d\=\\ v=1.5,s="a\"b;\n<c>, d=\\",q="a\"b;\n<c>, d=\\" 1000"#,
            ),
            (None, "Alarm: {s} is at {v}", "Alarm: a\"b; <c>, d=\\ is at 1.5"),
            (
                Some("application/x-www-form-urlencoded"),
                "s={s}&v={v}",
                "s=a%22b%3B%0A%3Cc%3E%2C%20d%3D%5C&v=1%2E5",
            ),
            (Some("text/xml"), "<s>{s}</s>", "<s>a&#34;b;&#10;&#60;c&#62;, d=\\</s>"),
            (Some("text/csv"), "{v},{s}", "1.5,\"a\"\"b;\n<c>, d=\\\""),
        ] {
            assert_eq!(body(template, content_type).unwrap(), expected);
        }
        assert_eq!(body("m,t={nul} v=1", None).unwrap(), "m,t=a\u{fffd} v=1");
    }

    #[test]
    fn a_body_that_cannot_be_made_says_why() {
        assert!(body(r#"{"text": hot {v}}"#, None).unwrap_err().contains("not JSON"));
        assert!(body("m v={none}", None).unwrap_err().contains("no value"));
    }
}
