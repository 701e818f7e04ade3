//! The two lines with which a NATS connection begins.

use serde_json::{Map, Value};

use crate::Violation;

/// `INFO` or `CONNECT`, with its fields. It has no `Debug`, so that no log can show a secret.
pub struct Greeting(&'static str, Map<String, Value>);

const LOGIN: [&str; 6] = ["auth_token", "pass", "user", "jwt", "nkey", "sig"];

impl Greeting {
    pub fn info(line: &[u8]) -> Result<Greeting, Violation> {
        Greeting::read("INFO", line)
    }

    pub fn connect(line: &[u8]) -> Result<Greeting, Violation> {
        Greeting::read("CONNECT", line)
    }

    fn read(verb: &'static str, line: &[u8]) -> Result<Greeting, Violation> {
        let json =
            line.split_at_checked(verb.len()).filter(|(word, _)| word.eq_ignore_ascii_case(verb.as_bytes()));
        let fields = json.and_then(|(_, json)| serde_json::from_slice(json).ok());
        fields.map(|fields| Greeting(verb, fields)).ok_or(Violation::Malformed)
    }

    /// Clients send a token as such, as a password or as a user's name.
    pub fn secret(&self) -> Option<&str> {
        LOGIN.iter().find_map(|field| self.1.get(*field)?.as_str().filter(|it| !it.is_empty()))
    }

    pub fn has(&self, field: &str, value: impl Into<Value>) -> bool {
        self.1.get(field) == Some(&value.into())
    }

    pub fn without_login(mut self) -> Greeting {
        self.1.retain(|field, _| !LOGIN.contains(&field.to_lowercase().as_str()));
        self
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Greeting {
        self.1.insert(field.into(), value.into());
        self
    }

    pub fn line(self) -> String {
        format!("{} {}\r\n", self.0, Value::Object(self.1))
    }
}
