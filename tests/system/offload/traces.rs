//! What a real OTLP receiver gets, read back through Jaeger's query API.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use garoa_harness::{Node, Port, until};
use serde_json::Value;

use super::{QUICK, pipeline};
use crate::pipelines::chain;
use crate::{GAROA, Running, output, results, send, with_file};

struct Jaeger {
    _process: Running,
    otlp_port: u16,
    query_port: u16,
}

/// For each span, the way down to it from the root: `service: name > service: name`.
type Trace = BTreeSet<String>;

impl Jaeger {
    fn start() -> Result<Jaeger> {
        let free = [Port::free()?, Port::free()?];
        let (otlp_port, query_port) = (free[0].number, free[1].number);
        let unused = [
            "admin.http.",
            "collector.otlp.http.",
            "collector.grpc-server.",
            "collector.http-server.",
            "query.grpc-server.",
        ];
        let ports = [("collector.otlp.grpc.", otlp_port), ("query.http-server.", query_port)];
        let ports = ports.into_iter().chain(unused.map(|server| (server, 0)));
        let mut command = Command::new("jaeger-all-in-one");
        command.args(ports.map(|(server, port)| format!("--{server}host-port=127.0.0.1:{port}")));
        // Or it would send spans of its own to the usual port.
        command.env("OTEL_TRACES_SAMPLER", "always_off").stderr(Stdio::null());
        let jaeger = Jaeger {
            _process: Running(command.spawn().context("cannot run Jaeger")?),
            otlp_port,
            query_port,
        };
        until("Jaeger", || jaeger.get("services").map(|_| true)).map(|()| jaeger)
    }

    fn node(&self, text: &str, environment: &str) -> Result<Node> {
        let environment =
            format!("OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:{}\n{environment}", self.otlp_port);
        Node::from_file(GAROA, text, &[("environment", &environment)])
    }

    fn get(&self, path: &str) -> Result<Value> {
        let url = format!("http://127.0.0.1:{}/api/{path}", self.query_port);
        let answer = output(Command::new("curl").args(["-sS", "--fail", "--noproxy", "*", &url]))?;
        Ok(serde_json::from_str::<Value>(&answer)?["data"].take())
    }

    fn traces(&self, service: &str) -> Result<Vec<Trace>> {
        let traces = self.get(&format!("traces?limit=1000&service=garoa%20{service}"))?;
        let ways = |trace: &Value| all(&trace["spans"]).filter_map(|span| way_to(span, trace)).collect();
        Ok(all(&traces).map(ways).collect())
    }

    /// Waits for one trace that has all of these ways.
    fn gets(&self, service: &str, ways: &[&str]) -> Result<()> {
        until("a trace", || {
            let traces = self.traces(service)?;
            let is_whole = |trace: &Trace| ways.iter().all(|way| trace.contains(*way));
            ensure!(traces.iter().any(is_whole), "none has {ways:#?} among {traces:#?}");
            Ok(true)
        })
    }
}

fn all(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// `None` while a span above it is missing.
fn way_to(span: &Value, trace: &Value) -> Option<String> {
    let service = trace["processes"][span["processID"].as_str()?]["serviceName"].as_str()?;
    let own = format!("{}: {}", service.strip_prefix("garoa ")?, span["operationName"].as_str()?);
    let Some(parent) = all(&span["references"]).next() else { return Some(own) };
    let parent = all(&trace["spans"]).find(|it| it["spanID"] == parent["spanID"])?;
    Some(format!("{} > {own}", way_to(parent, trace)?))
}

#[test]
#[ignore = "needs Jaeger and curl"]
fn an_upgrade_is_one_trace_through_manager_orchestrator_and_operators() -> Result<()> {
    let jaeger = Jaeger::start()?;
    // Nothing is sent on a timer, so each span has to be flushed as its process ends.
    let mut node = jaeger.node("layer = 'cloud'", "OTEL_BSP_SCHEDULE_DELAY=3600000")?;
    with_file(&node, "deploy", &chain(1))?;
    with_file(&node, "upgrade", &chain(2))?;
    node.stop(garoa_harness::Signal::TERM)?;
    jaeger.gets(
        "manager",
        &[
            "manager: rollout > manager: step > orchestrator: garoa.v1.Node/Apply > p/first@2: start",
            "manager: rollout > manager: step > p/events@1: marker > p/events@1: send > p/tally@1: marker \
             > p/tally@1: send > p/first@1: marker",
        ],
    )
}

#[test]
#[ignore = "needs Jaeger and curl"]
fn a_sampled_tuple_is_followed_as_far_as_something_comes_of_it() -> Result<()> {
    let jaeger = Jaeger::start()?;
    let mut node = jaeger.node("layer = 'cloud'", "GAROA_TRACE_EVERY=0s")?;
    let odd = r#"
        name = "p"
        source.events = { schema = "id string, n long", sender = "id" }
        operator.odd = { from = ["events"], epl = "select * from events where n % 2 = 1" }
        sink.out = { from = ["odd"] }
    "#;
    with_file(&node, "deploy", odd)?;
    for n in 0..4 {
        send(&node, "a", format!(r#"{{"n":{n}}}"#))?;
        results(&node, u64::div_ceil(n, 2))?;
    }
    node.stop(garoa_harness::Signal::TERM)?;

    let dropped = "p/events@1: tuple > p/events@1: send > p/odd@1: process";
    let stored = format!("{dropped} > p/odd@1: send > p/out@1: process");
    until("two of each", || {
        let traces = jaeger.traces("p/events@1")?;
        let ending = |way: &str| traces.iter().filter(|it| it.last().is_some_and(|it| it == way)).count();
        ensure!((ending(dropped), ending(&stored)) == (2, 2), "{traces:#?}");
        Ok(true)
    })
}

#[test]
#[ignore = "needs Jaeger and curl"]
fn a_handshake_and_a_tuple_are_followed_from_node_to_node() -> Result<()> {
    let jaeger = Jaeger::start()?;
    let cloud = jaeger.node(&format!("layer = 'cloud'\n{QUICK}"), "")?;
    let keys = format!("cloud = '{}'\nswitches.discovery = false", cloud.endpoint("node"));
    let taxi =
        super::Named(jaeger.node(&format!("name = 'taxi'\nlayer = 'device'\n{keys}\n{QUICK}"), "")?, "taxi");
    taxi.links_to("cloud")?;
    with_file(&cloud, "deploy", &pipeline(""))?;
    taxi.sends("tally", "taxi")?;

    taxi.move_to("cloud")?;
    let handshake = "orchestrator: handshake > orchestrator: garoa.v1.Host/Offload > p/tally@1: start";
    jaeger.gets("orchestrator", &[handshake])?;

    until("the source to open", || send(&taxi, "a", r#"{"n":1}"#).map(|()| true))?;
    let way = ["tally", "_tally-to-cloud", "_tally-in-cloud", "far"]
        .into_iter()
        .fold(("events", "p/events@1: tuple".to_owned()), |(from, way), to| {
            (to, format!("{way} > p/{from}@1: send > p/{to}@1: process"))
        });
    jaeger.gets("p/far@1", &[&way.1])
}

#[test]
fn a_receiver_that_never_answers_holds_nothing_up() -> Result<()> {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let environment = format!("OTEL_EXPORTER_OTLP_ENDPOINT=http://{}", silent.local_addr()?);
    let node = Node::from_file(GAROA, "layer = 'cloud'", &[("environment", &environment)])?;
    with_file(&node, "deploy", &chain(1))?;
    send(&node, "a", r#"{"n":1}"#)?;
    results(&node, 1)?;
    with_file(&node, "upgrade", &chain(2))?;
    assert!(!node.processes().iter().any(|it| it.command.starts_with("operator p first v1")));
    send(&node, "a", r#"{"n":2}"#)?;
    assert_eq!(results(&node, 2)?.len(), 2);

    let mistaken = format!("{environment}\nGAROA_TRACE_EVERY=often");
    let refusal = Node::from_file(GAROA, "layer = 'cloud'", &[("environment", &mistaken)]).err();
    assert!(refusal.is_some_and(|error| error.to_string().contains("must be a time such as `10s`")));
    Ok(())
}
