//! A client that sends exactly what it is told to. It speaks HTTP/1.0, so a body ends with its connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use garoa_credentials::{Credentials, Expected, Guard};
use garoa_harness::{Keys, Node};
use serde_json::Value;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, StreamOwned};
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

pub trait Wire: Read + Write + Send {}
impl<W: Read + Write + Send> Wire for W {}

#[derive(Clone)]
pub struct Client {
    pub address: String,
    pub tls: Option<Arc<ClientConfig>>,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    /// Null if the body is not JSON.
    pub json: Value,
    pub text: String,
}

pub struct Events(BufReader<Box<dyn Wire>>);

pub struct Socket(pub WebSocket<Box<dyn Wire>>);

impl Client {
    pub fn of(node: &Node) -> Client {
        Client::at(node.endpoint("http").trim_start_matches("http://"))
    }

    pub fn at(address: &str) -> Client {
        Client { address: address.into(), tls: None, headers: Vec::new() }
    }

    /// For a node with credentials from these keys.
    pub fn guarded(node: &Node, keys: &Keys) -> Result<Client> {
        let guard = Guard::new(Some(Credentials::read(&keys.of("admin"))?))?;
        let tls = guard.client_config(Expected::AtItsAddress)?.map(Into::into);
        Ok(Client { tls, ..Client::at(node.endpoint("http").trim_start_matches("https://")) })
    }

    pub fn with(&self, name: &str, value: &str) -> Client {
        Client { headers: [&self.headers[..], &[(name.into(), value.into())]].concat(), ..self.clone() }
    }

    /// Connects, and sends these bytes.
    pub fn send(&self, bytes: impl AsRef<[u8]>) -> Result<Box<dyn Wire>> {
        let stream = TcpStream::connect(&self.address)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let mut wire: Box<dyn Wire> = match self.tls.clone() {
            Some(tls) => {
                Box::new(StreamOwned::new(ClientConnection::new(tls, "localhost".try_into()?)?, stream))
            }
            None => Box::new(stream),
        };
        wire.write_all(bytes.as_ref())?;
        Ok(wire)
    }

    fn start(&self, method: &str, path: &str, body: &str) -> Result<Box<dyn Wire>> {
        let all = self.with("Host", &self.address).with("Content-Length", &body.len().to_string()).headers;
        let headers = String::from_iter(all.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        self.send(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n{body}"))
    }

    pub fn request(&self, method: &str, path: &str, body: &str) -> Result<Answer> {
        Answer::read(self.start(method, path, body)?)
    }

    pub fn get(&self, path: &str) -> Result<Answer> {
        self.request("GET", path, "")
    }

    pub fn post(&self, path: &str, body: &str) -> Result<Answer> {
        self.request("POST", path, body)
    }

    /// Returns once it is subscribed.
    pub fn events(&self, path: &str) -> Result<Events> {
        let mut reader = BufReader::new(self.with("Accept", "text/event-stream").start("GET", path, "")?);
        let head = head(&mut reader)?;
        ensure!(head.contains("text/event-stream"), "{head}");
        Ok(Events(reader))
    }

    pub fn socket(&self, path: &str) -> Result<Socket> {
        let request = ClientRequestBuilder::new(format!("ws://{}{path}", self.address).parse()?);
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.with_header(name, value));
        Ok(Socket(tungstenite::client(request, self.send("")?).map_err(|error| anyhow!("{error}"))?.0))
    }
}

fn head(reader: &mut impl BufRead) -> Result<String> {
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    Ok(head.to_lowercase())
}

impl Answer {
    pub fn read(wire: impl Read) -> Result<Answer> {
        let mut reader = BufReader::new(wire);
        let head = head(&mut reader)?;
        let status = head.split(' ').nth(1).context("there is no answer")?.parse()?;
        let mut text = String::new();
        // A refusal may end in a reset.
        reader.read_to_string(&mut text).ok();
        Ok(Answer { status, head, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json
    }

    #[track_caller]
    pub fn is_refused(&self, status: u16, cause: &str) {
        let said = self.json["error"].as_str().unwrap_or_default();
        assert!(self.status == status && said.contains(cause), "expected {status} and {cause:?}: {self:?}");
    }
}

impl Events {
    /// The data of the next event.
    pub fn next(&mut self) -> Result<Value> {
        for line in self.0.by_ref().lines() {
            if let Some(data) = line?.strip_prefix("data: ") {
                return Ok(serde_json::from_str(data)?);
            }
        }
        bail!("the stream has ended")
    }
}

impl Socket {
    pub fn send(&mut self, text: impl ToString) -> Result<()> {
        Ok(self.0.send(text.to_string().into())?)
    }

    /// The next message that is not a position, or the code that it is closed with.
    pub fn next(&mut self) -> Result<Value> {
        loop {
            match self.0.read()? {
                Message::Text(text) if !text.contains(r#""type":"position""#) => {
                    return Ok(serde_json::from_str(&text)?);
                }
                Message::Close(frame) => return Ok(frame.map(|frame| u16::from(frame.code)).into()),
                _ => {}
            }
        }
    }
}
