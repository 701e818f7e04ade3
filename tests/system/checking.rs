//! The commands for users' own CI.

use std::fs;
use std::process::Command;

use anyhow::Result;
use garoa_harness::Node;

use crate::{GAROA, output};

const PIPELINE: &str = r#"name = "p"
source.vitals = { schema = "bed string, temp double", sender = "bed" }
sink.out = { from = ["silent"], webhook = { url = "${HOOK}" } }
[operator.silent]
from = ["vitals"]
key = "bed"
epl = "select v.temp as last from pattern [every v=vitals -> (timer:interval(1 min) and not vitals)]"
"#;

const CASES: &str = r#"pipeline p.toml
case a bed falls silent
send vitals/a {"Temp": "36,6"}
send vitals/a {"temp": "hot"}
expect dead {"operator": "vitals"}
wait 1 min
expect out {"last": 36.6}
"#;

#[test]
fn a_case_sees_the_results_of_events_that_wait() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let pipeline = "name = 'p'\nsource.a = { schema = 'ts long', time = 'ts' }\n\
        source.b = { schema = 'ts long', time = 'ts' }\nsink.out.from = ['both']\n\
        operator.both = { from = ['a', 'b'], epl = 'select a.ts as ts from a unidirectional left outer join b#lastevent on a.ts = b.ts' }";
    let test = |pipeline: &str, steps: &str| {
        fs::write(folder.path().join("p.toml"), pipeline)?;
        fs::write(
            folder.path().join("p.cases"),
            format!("pipeline p.toml\ncase c\nsend a {{\"ts\":5}}\n{steps}"),
        )?;
        output(Command::new(GAROA).args(["test", "p.cases"]).current_dir(&folder))
    };
    test(pipeline, "expect out {\"ts\":5}\nat 5")?;
    assert!(
        test(&pipeline.replace("time = 'ts'", "time = 'ts', lateness = '5s'"), "").is_err(),
        "it passes with no alarm"
    );
    Ok(())
}

#[test]
fn a_pipeline_is_checked_tested_and_run_with_no_server() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let broken = (PIPELINE.replace("v.temp", "v.tmp"), CASES.replace("36.6", "37"));
    for (name, text) in [
        ("p.toml", PIPELINE),
        ("bad.toml", &broken.0),
        ("p.cases", CASES),
        ("bad.cases", &broken.1),
        ("data", "temp\nhot"),
    ] {
        fs::write(folder.path().join(name), text)?;
    }
    let command = |line: &str| {
        let mut command = Command::new(GAROA);
        command.args(line.split(' ')).current_dir(&folder).env("HOOK", "https://example.com/a");
        command
    };
    assert_eq!(output(&mut command("check p.toml"))?, "p.toml: ok\n");
    assert!(output(&mut command("test p.cases"))?.ends_with("1 passed, 0 failed\n"));
    output(&mut command("run p.toml --input vitals=data"))?;
    for (line, cause) in [
        ("check p.toml bad.toml", "bad.toml:7"),
        ("test bad.cases", "1 of 1 cases failed"),
        ("run p.toml --input vitals=data --fail-on-dead", "1 event(s) were set aside"),
    ] {
        let said = output(&mut command(line)).unwrap_err().to_string();
        assert!(said.contains(cause), "{said}");
    }
    assert!(
        output(command("check p.toml").env_remove("HOOK"))
            .is_err_and(|it| it.to_string().contains("`HOOK` is not set"))
    );
    Ok(())
}

#[test]
fn apply_deploys_and_then_upgrades_also_where_traces_go_by_tls() -> Result<()> {
    let port = garoa_harness::Port::free()?;
    let environment = format!("OTEL_EXPORTER_OTLP_ENDPOINT=https://127.0.0.1:{}", port.number);
    let node = Node::from_file(GAROA, "layer = 'cloud'", &[("environment", &environment)])?;
    fs::write(node.folder().join("p.toml"), PIPELINE)?;
    let apply = |path| {
        output(
            node.command(&["apply", "p.toml"])
                .env("HOOK", format!("http://127.0.0.1:{}/{path}", port.number)),
        )
    };
    assert!(apply("a")?.contains("p is deployed"));
    assert!(!apply("a")?.contains("release 2"));
    assert!(apply("b")?.contains("p runs release 2"));
    Ok(())
}
