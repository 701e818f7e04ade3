//! An HTTP server that records what it is sent.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use garoa_harness::rises_to;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// The field of that name, or else the last number in its body.
    pub n: u64,
    /// How many times this has been sent here, counting from 1.
    pub attempt: usize,
    pub time: Instant,
}

/// A status and perhaps headers, or nothing for silence.
type Answer = fn(&Request) -> Option<&'static str>;

#[derive(Clone)]
pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: Answer) -> Result<Server> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server = Server { url: format!("http://{}", listener.local_addr()?), requests: Arc::default() };
        let own = server.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let own = own.clone();
                std::thread::spawn(move || own.serve(&client, answer).ok());
            }
        });
        Ok(server)
    }

    fn serve(&self, mut client: &TcpStream, answer: Answer) -> Result<()> {
        let mut reader = BufReader::new(client);
        loop {
            let head =
                Vec::from_iter((&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
            let path = head.first().and_then(|line| line.split(' ').nth(1)).context("it hung up")?.to_owned();
            let pairs = head.iter().filter_map(|line| line.split_once(": "));
            let headers =
                BTreeMap::from_iter(pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())));
            let mut body = String::new();
            (&mut reader).take(headers["content-length"].parse()?).read_to_string(&mut body)?;
            let n = body
                .rsplit(|c: char| !c.is_ascii_digit())
                .find_map(|digits| digits.parse().ok())
                .unwrap_or(0);
            let n = serde_json::from_str::<Value>(&body).ok().and_then(|it| it["n"].as_u64()).unwrap_or(n);
            let attempt = 1 + self.got(&path).iter().filter(|it| it.n == n).count();
            let request = Request { path, headers, body, n, attempt, time: Instant::now() };
            self.requests.lock().unwrap().push(request.clone());
            if let Some(answer) = answer(&request) {
                client.write_all(format!("HTTP/1.1 {answer}\r\ncontent-length: 0\r\n\r\n").as_bytes())?;
            }
        }
    }

    pub fn got(&self, path: &str) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|it| it.path == path).cloned().collect()
    }

    /// Waits for as many requests as there are numbers, which they must have.
    pub fn gets(&self, path: &str, numbers: &[u64]) -> Result<Vec<Request>> {
        rises_to(path, numbers.len() as u64, || Ok(self.got(path).len() as u64))?;
        let requests = self.got(path);
        assert_eq!(Vec::from_iter(requests.iter().map(|it| it.n)), numbers, "at {path}");
        Ok(requests)
    }
}
