//! `curl` and Chromium, as the manual shows them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use garoa_harness::{Node, until};
use serde_json::Value;

use super::browser::chromium;
use super::{IN, OUT, kill_gateway, taxis};
use crate::{GAROA, Running, deployed, output, results, with_file};

#[test]
#[ignore = "needs curl"]
fn curl_publishes_and_resumes() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let curl = |path: &str, args: &[&str]| {
        let mut command = Command::new("curl");
        command
            .args(["-sS", "--fail", "--noproxy", "*"])
            .args(args)
            .arg(format!("{}{path}", node.endpoint("http")));
        command
    };
    let json = |path: &str, args: &[&str]| {
        anyhow::Ok(serde_json::from_str::<Value>(&output(&mut curl(path, args))?)?)
    };
    json(&format!("{IN}/a"), &["-d", r#"{"n":1}"#])?;
    results(&node, 1)?;
    let last = json(&format!("{OUT}/a"), &[])?["results"][0]["id"].take();
    with_file(&node, "upgrade", &taxis(2))?;
    // `-d` strips the line breaks.
    let lines = node.folder().join("events.jsonl");
    fs::write(&lines, "{\"n\":2}\n{\"n\":3}\n")?;
    json(&format!("{IN}/a"), &["-d", &format!("@{}", lines.display())])?;
    kill_gateway(&node)?;

    let (log, resume) =
        (node.folder().join("stream"), format!("Last-Event-ID: {}", last.as_str().unwrap_or("?")));
    let mut stream = curl(&format!("{OUT}/a"), &["-N", "-H", "Accept: text/event-stream", "-H", &resume]);
    let _stream = Running(stream.stdout(File::create(&log)?).spawn()?);
    json(&format!("{IN}/b?n=0"), &[])?;
    json(&format!("{IN}/a?n=4"), &[])?;
    until("the last result", || Ok(fs::read_to_string(&log)?.contains(r#""n":4"#)))?;
    let text = fs::read_to_string(&log)?;
    let data =
        text.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    assert_eq!(Vec::from_iter(data.map(|mut result| result["event"]["n"].take())), [2, 3, 4]);
    Ok(())
}

/// The page asks its own server, which is this test, to upgrade the pipeline and to kill the gateway.
#[test]
#[ignore = "needs Chromium"]
fn a_browsers_taxis_get_their_own_results_and_another_origin_gets_nothing() -> Result<()> {
    let site = TcpListener::bind("127.0.0.1:0")?;
    let origin = format!("http://{}", site.local_addr()?);
    let node = Node::from_file(GAROA, &format!("layer = \"cloud\"\norigins = [\"{origin}\"]"), &[])?;
    with_file(&node, "deploy", &taxis(1))?;
    let (asked, requests) = mpsc::channel::<(String, TcpStream)>();
    std::thread::spawn(move || {
        for (stream, asked) in site.incoming().flatten().zip(std::iter::repeat(asked)) {
            std::thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                asked.send((head.first()?.split(' ').nth(1)?.to_owned(), stream)).ok()
            });
        }
    });

    let _chromium = Running(chromium(node.folder())?.arg(&origin).spawn()?);

    let page = include_str!("taxis.html").replace("GATEWAY", node.endpoint("http"));
    let report = loop {
        let (path, mut stream) = requests.recv_timeout(Duration::from_secs(90))?;
        match path.split_once('?').unwrap_or((&path, "")) {
            ("/upgrade", _) => drop(with_file(&node, "upgrade", &taxis(2))?),
            ("/kill", _) => kill_gateway(&node)?,
            ("/report", report) => break report.to_owned(),
            _ => {}
        }
        write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}").ok();
    };
    let expected = |taxi| [(1, 1), (2, 2), (3, 2), (4, 2)].map(|(n, it)| format!("{taxi}{n}@{it}")).join(",");
    assert_eq!(report, format!("foreign=0&a={}&b={}&source={0}", expected("a"), expected("b")));
    assert_eq!(results(&node, 8)?.len(), 8);
    Ok(())
}
