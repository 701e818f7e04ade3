//! The intake's connection to its node's broker, which it makes again whenever it breaks.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BytesMut;
use garoa_intake::{Delivery, Frame};
use serde_json::json;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

/// Short, since senders that come back sooner than the intake find nobody there.
const DIAL_AGAIN: Duration = Duration::from_millis(2);
const BUFFER: usize = 64 << 10;

pub struct Connection {
    address: String,
    login: String,
    /// The line that makes each.
    subscriptions: BTreeMap<u64, String>,
    socket: Option<TcpStream>,
    unread: BytesMut,
    pub unsent: Vec<u8>,
}

impl Connection {
    pub fn new(url: &str, secret: Option<&str>) -> Connection {
        let mut login = json!({ "name": "intake", "verbose": false, "headers": true });
        if let Some(secret) = secret {
            (login["user"], login["pass"]) = ("garoa".into(), secret.into());
        }
        let (address, login) = (url.trim_start_matches("nats://").into(), format!("CONNECT {login}\r\n"));
        let (subscriptions, socket, unread, unsent) = Default::default();
        Connection { address, login, subscriptions, socket, unread, unsent }
    }

    /// Two members' intakes may listen at once for a moment. If it `is_shared`, a message goes to only one of them.
    pub fn subscribe(&mut self, number: u64, subject: &str, is_shared: bool) {
        let line = format!("SUB {subject} {} {number}\r\n", if is_shared { "intake" } else { "" });
        self.unsent.extend(line.as_bytes());
        self.subscriptions.insert(number, line);
    }

    pub fn unsubscribe(&mut self, number: u64) {
        self.subscriptions.remove(&number);
        self.unsent.extend(format!("UNSUB {number}\r\n").as_bytes());
    }

    /// An empty answer, which the broker passes on once it has dealt with all before it.
    pub fn confirm(&mut self, reply: &[u8]) {
        if !reply.is_empty() {
            self.unsent.extend([b"PUB ", reply, b" 0\r\n\r\n"].concat());
        }
    }

    /// Waits for more to read. It may be dropped at any point.
    pub async fn fill(&mut self) {
        if self.unread.capacity() - self.unread.len() < BUFFER / 16 {
            self.unread.reserve(BUFFER);
        }
        if let Some(socket) = &mut self.socket
            && !matches!(socket.read_buf(&mut self.unread).await, Ok(1..))
        {
            self.socket = None;
        }
    }

    /// Of what has been read.
    pub fn next(&mut self) -> Option<Delivery> {
        loop {
            match Frame::read(&mut self.unread) {
                Ok(frame) => match frame? {
                    Frame::Delivery(delivery) => return Some(delivery),
                    Frame::Ping => self.unsent.extend(b"PONG\r\n"),
                    Frame::Other(line) if line.starts_with(b"-ERR") => {
                        tracing::warn!("the broker told the intake {}", line.trim_ascii().escape_ascii())
                    }
                    Frame::Other(_) => {}
                },
                Err(error) => {
                    tracing::error!("{error}");
                    self.socket = None;
                    return None;
                }
            }
        }
    }

    /// Also connects, if it must. Answers that were on their way are lost, and their senders try again.
    pub async fn flush(&mut self) {
        if let Some(socket) = &mut self.socket
            && socket.write_all(&self.unsent).await.is_err()
        {
            self.socket = None;
        }
        self.unsent.clear();
        while self.socket.is_none() {
            self.unread.clear();
            match self.dial().await {
                Ok(socket) => self.socket = Some(socket),
                Err(_) => sleep(DIAL_AGAIN).await,
            }
        }
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        let mut socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        let lines = [&self.login].into_iter().chain(self.subscriptions.values()).map(String::as_str);
        socket.write_all(String::from_iter(lines).as_bytes()).await.map(|()| socket)
    }
}
