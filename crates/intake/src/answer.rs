//! JetStream's acknowledgements and errors, as a broker is told to pass them on.

use std::io::Write;

use serde_json::json;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// In the entry with this sequence, which other messages may share.
    Stored {
        sequence: u64,
        is_copy: bool,
    },
    /// The same for a bundle, with the places in it of the messages that are copies.
    Bundled {
        sequence: u64,
        copies: Vec<usize>,
    },
    Refused(Refusal),
    /// What the broker says of a subject that nobody takes.
    NoResponders,
}

/// With JetStream's codes, by which clients tell its errors apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: u16,
    pub err_code: u64,
    pub description: String,
}

impl Refusal {
    fn new(code: u16, err_code: u64, description: &str) -> Refusal {
        Refusal { code, err_code, description: description.to_owned() }
    }

    pub fn full() -> Refusal {
        Refusal::not_stored("maximum bytes exceeded")
    }

    pub fn not_stored(why: &str) -> Refusal {
        Refusal::new(503, 10077, why)
    }

    pub(crate) fn too_large() -> Refusal {
        Refusal::new(400, 10054, "message size exceeds maximum allowed")
    }

    pub(crate) fn too_many() -> Refusal {
        Refusal::new(429, 10167, "too many requests")
    }

    pub(crate) fn other_stream() -> Refusal {
        Refusal::new(400, 10060, "expected stream does not match")
    }

    pub(crate) fn out_of_turn() -> Refusal {
        Refusal::new(400, 10070, "wrong last msg ID: that message has not been stored")
    }

    pub(crate) fn unsupported(header: &str) -> Refusal {
        Refusal::new(400, 10003, &format!("a source does not take {header}"))
    }
}

/// Writes the answers of one source's stream.
pub struct Answers {
    pub(crate) stream: String,
    /// An acknowledgement, up to its sequence.
    opening: String,
    body: Vec<u8>,
    /// For the broker.
    pub unsent: Vec<u8>,
    /// How many messages were refused whose senders do not listen.
    pub unheard: u64,
}

impl Answers {
    pub fn new(stream: &str, domain: &str) -> Answers {
        let opening = format!(r#"{{"stream":{},"domain":{},"seq":"#, json!(stream), json!(domain));
        Answers { stream: stream.to_owned(), opening, body: Vec::new(), unsent: Vec::new(), unheard: 0 }
    }

    pub(crate) fn give(&mut self, reply: &[u8], answer: &Answer) {
        if reply.is_empty() {
            return self.unheard += u64::from(matches!(answer, Answer::Refused(_) | Answer::NoResponders));
        }
        self.write(reply, answer).expect("writing to a vector cannot fail");
    }

    fn write(&mut self, reply: &[u8], answer: &Answer) -> std::io::Result<()> {
        let Answers { stream, opening, body, unsent, .. } = self;
        body.clear();
        match answer {
            Answer::Stored { sequence, is_copy: false } => write!(body, "{opening}{sequence}}}")?,
            Answer::Stored { sequence, is_copy: true } => {
                write!(body, r#"{opening}{sequence},"duplicate":true}}"#)?
            }
            Answer::Bundled { sequence, copies } => {
                write!(body, r#"{opening}{sequence},"copies":{copies:?}}}"#)?
            }
            Answer::Refused(Refusal { code, err_code, description }) => {
                let error = json!({ "code": code, "err_code": err_code, "description": description });
                write!(body, r#"{{"error":{error},"stream":{},"seq":0}}"#, json!(stream))?
            }
            Answer::NoResponders => {
                return unsent.write_all(&[b"HPUB ", reply, b" 16 16\r\nNATS/1.0 503\r\n\r\n\r\n"].concat());
            }
        }
        unsent.write_all(b"PUB ")?;
        unsent.write_all(reply)?;
        write!(unsent, " {}\r\n", body.len())?;
        unsent.write_all(body)?;
        unsent.write_all(b"\r\n")
    }
}
