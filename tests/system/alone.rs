//! Services that are left out of their node, and started by `garoa service`.

use std::fs;

use anyhow::Result;
use garoa_harness::{Keys, Node, Process, Signal, until};

use crate::{GAROA, Running, numbers, refuses, send, with_file};

const LEFT_OUT: &str = "layer = 'cloud'\nsample = '100ms'\nlocation = [1.0, 2.0]\n\
                        switches = { manager = 'alone', policies = 'alone', gateway = 'alone' }";
const PIPELINE: &str = "name = 'p'\n[source.events]\nschema = 'n long'\n[sink.out]\nfrom = ['events']\n";

fn start(node: &Node, service: &str) -> Result<Running> {
    Ok(Running(
        node.command(&["service", service, "--dir", "node"])
            .stderr(fs::File::create(node.folder().join(service))?)
            .spawn()?,
    ))
}

fn until_missing(node: &Node, services: &[&str]) -> Result<()> {
    let causes = services.iter().map(|it| format!("is left to `garoa service {it}`"));
    until("the node to say what is missing", || {
        let problems = node.describe("cloud")?["problem_records"].take();
        Ok(problems.as_array().map_or(0, Vec::len) == services.len()
            && causes.clone().all(|cause| problems.to_string().contains(&cause)))
    })
}

fn are_started_alone(mut node: Node) -> Result<()> {
    assert_eq!(node.processes().len(), 1, "only a broker");
    let log = node.folder().join("node.log");
    until("a warning", || Ok(fs::read_to_string(&log)?.contains("is left to `garoa service manager`")))?;
    let gateway = start(&node, "gateway")?;
    let manager = start(&node, "manager")?;
    until_missing(&node, &["policy"])?;
    refuses(&node, &["service", "manager", "--dir", "node"], "runs already");
    let _policy = start(&node, "policy")?;
    with_file(&node, "deploy", PIPELINE)?;

    for n in 1..=2 {
        until_missing(&node, &[])?;
        until("context", || Ok(node.describe("cloud")?["context"]["location"]["longitude"] == 2.0))?;
        until("the source", || node.takes_events("p", "events"))?;
        send(&node, "a", format!(r#"{{"n":{n}}}"#))?;
        assert_eq!(numbers(&node, n)?, Vec::from_iter(1..=n));
        std::net::TcpStream::connect(node.endpoint("http").rsplit('/').next().unwrap_or_default())?;
        if n == 1 {
            // Its secret and its private ports are then new.
            node.restart(Signal::KILL)?;
        }
    }
    Process::children_of(manager.0.id()).iter().for_each(|it| it.signal(Signal::KILL));
    drop(gateway);
    until_missing(&node, &["gateway"])
}

#[test]
fn the_services_are_started_alone_and_follow_their_node_through_a_restart() -> Result<()> {
    are_started_alone(Node::from_file(GAROA, LEFT_OUT, &[])?)
}

#[test]
fn they_do_so_with_credentials() -> Result<()> {
    let keys = Keys::create(GAROA)?;
    are_started_alone(Node::guarded(
        GAROA,
        &keys,
        &format!("credentials = {:?}\n{LEFT_OUT}", keys.of("cloud")),
        &[],
    )?)
}

#[test]
fn a_service_that_the_node_runs_itself_is_not_started_twice() -> Result<()> {
    let node = Node::start(GAROA)?;
    refuses(&node, &["service", "manager", "--dir", "node"], "does not leave its manager");
    refuses(&node, &["service", "gateway", "--dir", "nowhere"], "cannot use the directory nowhere");
    Ok(())
}
