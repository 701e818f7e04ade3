//! The commands, from their arguments on: the service against a small orchestrator, and the tools on files.

use std::sync::Mutex;

use clap::Parser;
use futures_util::stream::{BoxStream, StreamExt, poll_fn};
use garoa_policy_service::Command;
use garoa_proto::node_server::{Node, NodeServer};
use garoa_proto::{
    Advice, Applied, Assignment, DrainRequest, Measures, MoveRequest, Moves, NodeName, NodeReport,
    NodeStatus, Observation, PipelineName, PolicyFile, PolicyOutcome,
};
use tokio::sync::{mpsc, oneshot};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

type Reply<T> = Result<Response<T>, Status>;
type Ends = (oneshot::Sender<Streaming<Advice>>, mpsc::Receiver<Observation>);

/// Hands the two directions of its one stream to the test.
struct Orchestrator(Mutex<Option<Ends>>);

#[tonic::async_trait]
impl Node for Orchestrator {
    type AdviseStream = BoxStream<'static, Result<Observation, Status>>;

    async fn advise(&self, request: Request<Streaming<Advice>>) -> Reply<Self::AdviseStream> {
        let (advice, mut observations) = self.0.lock().unwrap().take().unwrap();
        advice.send(request.into_inner()).unwrap();
        Ok(Response::new(poll_fn(move |waker| observations.poll_recv(waker)).map(Ok).boxed()))
    }
    async fn apply(&self, _: Request<Assignment>) -> Reply<Applied> {
        unimplemented!()
    }
    async fn inspect(&self, _: Request<PipelineName>) -> Reply<NodeReport> {
        unimplemented!()
    }
    async fn describe(&self, _: Request<NodeName>) -> Reply<NodeStatus> {
        unimplemented!()
    }

    async fn next_fog(&self, _: Request<NodeName>) -> Reply<NodeName> {
        unimplemented!()
    }
    async fn r#move(&self, _: Request<MoveRequest>) -> Reply<Moves> {
        unimplemented!()
    }
    async fn drain(&self, _: Request<DrainRequest>) -> Reply<Moves> {
        unimplemented!()
    }
    async fn apply_policies(&self, _: Request<PolicyFile>) -> Reply<PolicyOutcome> {
        unimplemented!()
    }
}

#[tokio::test]
async fn the_service_answers_each_observation_until_the_stream_ends() {
    let ((observe, observations), (connected, advice)) = (mpsc::channel(1), oneshot::channel());
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let orchestrator = NodeServer::new(Orchestrator(Mutex::new(Some((connected, observations)))));
    tokio::spawn(Server::builder().add_service(orchestrator).serve_with_incoming(incoming));

    let words =
        ["policy", "serve", "--node", &url, "--name", "taxi", "--layer", "fog", "--location", "-23.5,-46.6"];
    let Command::Serve(args) = Cli::parse_from(words).command else { panic!("not the service") };
    let (ready, is_ready) = oneshot::channel();
    let service = tokio::spawn(garoa_policy_service::run(args, || ready.send(()).unwrap()));
    is_ready.await.unwrap();
    let mut advice = advice.await.unwrap();

    let policy = |action| {
        format!(
            r#"<policies><policy name="connection" value="down" action="{action}" repetitions="2"/></policies>"#
        )
    };
    let measures = Some(Measures { connected: Some(false), ..Measures::default() });
    for (step, policies, restart, expected) in [
        ("first", Some(policy("stop")), false, None),
        ("repeated", None, false, Some("stop")),
        ("refused file", Some(policy("explode")), false, Some("stop")),
        ("restarted", None, true, None),
        ("repeated again", None, false, Some("stop")),
        ("replaced", Some(policy("alert")), false, None),
        ("new one repeated", None, false, Some("alert")),
        ("removed", Some(String::new()), false, None),
        ("still removed", None, false, None),
    ] {
        observe.send(Observation { measures: measures.clone(), policies, restart }).await.unwrap();
        let Advice { context, demands, .. } = advice.message().await.unwrap().unwrap();
        assert_eq!(demands.first().map(|demand| demand.action.as_str()), expected, "{step}");
        let context = context.unwrap();
        assert_eq!((context.format, context.node.as_str(), context.layer.as_str()), (1, "taxi", "fog"));
        assert_eq!((context.location.unwrap().latitude, &context.measures), (-23.5, &measures));
        assert!(context.cores > 0.0 && context.memory_bytes > 0 && context.time > 0, "{context:?}");
    }
    drop(observe);
    assert_eq!(service.await.unwrap().unwrap_err().to_string(), "the orchestrator ended the stream");
}

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Runs a tool whose last argument is a file that holds `bytes`.
fn tool(words: &[&str], bytes: &[u8]) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let path = file.path().to_str().unwrap();
    let Command::Tool(tool) = Cli::parse_from([&["policy"], words, &[path]].concat()).command else {
        panic!("not a tool")
    };
    let mut out = Vec::new();
    tool.run(&mut out).map_err(|error| format!("{error:#}").replace(path, "FILE"))?;
    Ok(String::from_utf8(out).unwrap())
}

fn dry_run(context: &[u8]) -> Result<String, String> {
    tool(&["try", &format!("{REPOSITORY}/policies/small-device.xml")], context)
}

#[test]
fn check_describes_a_file_or_names_what_is_wrong() {
    assert_eq!(tool(&["check"], b"<policies/>").unwrap(), "No policies.\n");
    assert!(tool(&["check"], b"<policies>\n<polcy/></policies>").unwrap_err().contains("FILE:2:2"));
    assert!(tool(&["check"], b"<\xe9").unwrap_err().contains("FILE: this is not UTF-8 text"));
    assert!(
        tool(&["check"], "é".repeat(40_000).as_bytes()).unwrap_err().contains("over the limit of 64 KiB")
    );
}

#[test]
fn the_dry_run_in_the_docs_is_what_is_printed() {
    let printed = dry_run(&std::fs::read(format!("{REPOSITORY}/policies/busy.jsonl")).unwrap()).unwrap();
    let docs = std::fs::read_to_string(format!("{REPOSITORY}/docs/policies.md")).unwrap();
    assert!(docs.contains(&format!("busy.jsonl\n{printed}```")), "{printed}");
}

#[test]
fn a_dry_run_takes_recorded_context_and_gives_its_times() {
    let recorded = garoa_proto::Context { format: 1, time: 86_400_000, cpu: 0.9, ..Default::default() };
    let line = serde_json::to_string(&recorded).unwrap();
    let printed = dry_run(format!("\u{feff}{line}\r\n\r\n{line}\r\n{line}").as_bytes()).unwrap();
    let expected = "line 4, 1970-01-02T00:00:00Z: #1 offloading starts: max_cpu: 90% is over 80% for 3 samples\n\
        samples: 3, demands: 1, still standing: 1\n";
    assert_eq!(printed, expected);
}

#[test]
fn a_bad_line_of_context_is_named() {
    for (line, words) in [
        (r#"{"cpu": 0.9"#, "EOF"),
        (r#"{"cpu": "high"}"#, "invalid type"),
        (r#"{"cpu": 91}"#, "a share from 0 to 1"),
        (r#"{"measures": {"respons": {}}}"#, "did you mean `response`?"),
        (r#"{"location": {"latitude": 100}}"#, "a latitude is from"),
        (r#"{"format": 2}"#, "newer than this program"),
        ("[]", "one JSON object"),
    ] {
        let error = dry_run(format!("{{}}\n{line}\n").as_bytes()).unwrap_err();
        assert!(error.starts_with("FILE:2: ") && error.contains(words), "{error}");
    }
    assert_eq!(dry_run(b"\n").unwrap_err(), "FILE holds no samples");
}
