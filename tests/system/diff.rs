//! `garoa diff`, on data files and on a running pipeline's retained input.

use std::fs;
use std::process::{Command, Output};

use anyhow::Result;
use garoa_harness::{Node, rises_to, until};
use serde_json::{Value, json};

use crate::{GAROA, deployed, publish, send, until_idle, with_file};

fn pipeline(schema: &str, epl: &str) -> String {
    format!(
        "name = 'p'\nsource.events = {{ schema = '{schema}', sender = 'id' }}\n\
         operator.rule = {{ from = ['events'], key = 'id', epl = {epl:?} }}\nsink.out.from = ['rule']\n"
    )
}

fn rule(epl: &str) -> String {
    pipeline("id string, n int", epl)
}

struct Said {
    code: Option<i32>,
    out: String,
    err: String,
}

impl From<Output> for Said {
    fn from(Output { status, stdout, stderr }: Output) -> Said {
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Said { code: status.code(), out, err }
    }
}

impl Said {
    #[track_caller]
    fn is(&self, code: i32, out: &str) {
        assert_eq!((self.code, self.out.as_str()), (Some(code), out), "{}", self.err);
    }

    #[track_caller]
    fn refuses(&self, words: &str) {
        self.is(2, "");
        assert!(self.err.contains(words), "{}", self.err);
    }
}

fn on_data(old: &str, new: &str, data: &str, options: &[&str]) -> Result<Said> {
    let folder = tempfile::tempdir()?;
    for (name, text) in [("old", old), ("new", new), ("data", data)] {
        fs::write(folder.path().join(name), text)?;
    }
    let mut command = Command::new(GAROA);
    command.current_dir(&folder).args(["diff", "old", "new", "--input", "events=data"]).args(options);
    Ok(command.output()?.into())
}

/// With `text` in the file `new.toml`.
fn at(node: &Node, text: &str, old: &str, new: &str) -> Result<Said> {
    fs::write(node.folder().join("new.toml"), text)?;
    Ok(node.command(&["diff", old, new]).output()?.into())
}

#[test]
fn only_what_one_side_gives_is_shown_as_often_as_it_is_extra() -> Result<()> {
    let (old, new) = (rule("select n from events where n < 3"), rule("select n from events where id = 'a'"));
    let data = "id,n\na,1\nb,1\nb,1\na,2\na,3\n";
    on_data(&old, &new, data, &[])?.is(
        1,
        "--- old\n+++ new\n@@ out @@\n-{\"n\":1}\n-{\"n\":1}\n+{\"n\":3}\n\n\
         out: 2 in both, 2 only in old, 1 only in new\n",
    );
    on_data(&old, &old, data, &[])?.is(0, "out: 4 in both\n");
    Ok(())
}

#[test]
fn the_order_of_results_and_of_fields_does_not_count() -> Result<()> {
    let (old, new) = (rule("select id, n from events"), rule("select n, id from events#time_batch(1 sec)"));
    let data = "id,n\nb,1\na,2\nb,3\n";
    on_data(&old, &new, data, &["--linger", "1s"])?.is(0, "out: 3 in both\n");
    let cut_short = on_data(&old, &new, data, &[])?;
    assert!(cut_short.out.ends_with("0 in both, 3 only in old\n") && cut_short.err.contains("--linger"));
    Ok(())
}

#[test]
fn a_new_column_is_named_and_hides_no_other_difference() -> Result<()> {
    let old = rule("select id, n from events");
    let new =
        |filter| pipeline("id string, n int, m int", &format!("select id, n, m from events where {filter}"));
    let (data, note) =
        ("id,n,m\na,1,5\na,2,6\n", "  its fields differ (+m), so only the shared ones were compared\n");
    on_data(&old, &new("m > 0"), data, &[])?.is(1, &format!("out: 2 in both\n{note}"));
    on_data(&old, &new("m > 0"), data, &["--ignore", "m"])?.is(0, "out: 2 in both\n");
    let filtered = on_data(&old, &new("m > 5"), data, &[])?.out;
    assert!(filtered.ends_with(&format!("\"n\":1}}\n\nout: 1 in both, 1 only in old\n{note}")), "{filtered}");

    let renamed = on_data(&rule("select n from events"), &rule("select n as m from events"), data, &[])?.out;
    assert!(renamed.ends_with("out: 0 in both, 2 only in old, 2 only in new\n"), "{renamed}");
    Ok(())
}

#[test]
fn dead_letters_are_compared_too_and_json_has_it_all() -> Result<()> {
    let epl = "select n from events";
    let (old, new) = (pipeline("id string, n double", epl), rule(epl));
    let data = "{\"n\":1.5}\n{\"n\":\"x\n";
    assert!(on_data(&old, &new, data, &[])?.out.contains("@@ dead letters @@\n+events: "));

    let said = on_data(&old, &new, data, &["--json"])?;
    let lines: Vec<Value> = said.out.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    assert_eq!((said.code, lines.len()), (Some(1), 3), "{}", said.out);
    assert_eq!(lines[0], json!({ "only": "old", "sink": "out", "event": { "n": 1.5 } }));
    assert_eq!(["only", "operator", "payload"].map(|name| &lines[1][name]), ["new", "events", "{\"n\":1.5}"]);
    assert_eq!(lines[2]["summary"]["dead_letters"], json!({ "both": 1, "only_old": 0, "only_new": 1 }));
    assert_eq!(lines[2]["summary"]["sinks"]["out"]["only_old"], 1);
    Ok(())
}

#[test]
fn equal_results_take_no_room_and_different_ones_are_all_shown_when_it_runs_out() -> Result<()> {
    let data: String = (0..2000).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    let (old, small) = (rule("select n from events"), ["--memory", "10kB", "--linger", "1000s"]);
    let equal = on_data(&old, &old, &data, &small)?;
    equal.is(0, "out: 2000 in both\n");
    assert_eq!(equal.err, "");

    let ticking = rule("select current_timestamp as n from pattern [events -> every timer:interval(1 sec)]");
    on_data(&ticking, &ticking, &data, &small)?.is(0, "out: 1000 in both\n");

    let halved = on_data(&old, &rule("select n from events where n % 2 = 0"), &data, &small)?;
    assert_eq!(halved.out.lines().filter(|line| line.starts_with("-{")).count(), 1000);
    assert!(halved.out.ends_with("1000 in both, 1000 only in old\n") && halved.err.contains("--memory"));
    Ok(())
}

#[test]
fn trouble_exits_with_two() -> Result<()> {
    let good = rule("select n from events");
    on_data(&good, &rule("select m from events"), "", &[])?.refuses("no field `m`");
    on_data(&good, &good, "", &["--input", "other=data"])?.refuses("no source `other`");
    on_data(&good, &good, "", &["--ignore", "m"])?.refuses("no sink has a field `m`");

    let node = deployed(&good)?;
    at(&node, "", "p", "p@7")?.refuses("no release 7");
    at(&node, "", "p", "q")?.refuses("`q` is no file");
    at(&node, "", "p", "missing.toml")?.refuses("cannot read missing.toml");
    Ok(())
}

#[test]
fn stored_releases_meet_the_retained_input_at_its_recorded_times() -> Result<()> {
    let silence = |time| {
        rule(&format!(
            "select e.n as n from pattern [every e=events -> (timer:interval({time}) and not events)]"
        ))
    };
    let node = deployed(&silence("200 msec"))?;
    // Each event is followed by a silence that only its arrival time shows.
    for n in 1..=2 {
        let json = format!("{{\"n\":{n}}}");
        for _retry in 0..2 {
            publish(&node, "garoa.p.in.events.a", &[("Garoa-Seq", &n.to_string())], json.clone())?;
        }
        rises_to("the alarm", n, || node.stored_count("p", "out"))?;
    }
    with_file(&node, "upgrade", &silence("1 hour").replace("key =", "state = 'reset', key ="))?;

    at(&node, "", "p@1", "p")?
        .is(1, "--- p@1\n+++ p@2\n@@ out @@\n-{\"n\":1}\n-{\"n\":2}\n\nout: 0 in both, 2 only in p@1\n");
    at(&node, &rule("select n from events"), "new.toml", "p@1")?.is(0, "out: 2 in both\n");
    Ok(())
}

#[test]
fn sources_are_merged_by_arrival() -> Result<()> {
    let joined = "name = 'p'
        source.events.schema = 'n int'
        source.limits.schema = 'most int'
        operator.rule.from = ['events', 'limits']
        operator.rule.epl = 'select n, most from events unidirectional, limits#lastevent'
        sink.out.from = ['rule']";
    let node = deployed(joined)?;
    for n in 1..=2 {
        for (source, json) in [("limits", json!({ "most": n * 10 })), ("events", json!({ "n": n }))] {
            publish(&node, &format!("garoa.p.in.{source}.a"), &[], json.to_string())?;
            until_idle(&node)?;
        }
    }
    let said = at(&node, &joined.replace("#lastevent", "#lastevent where n < 0"), "p", "new.toml")?;
    assert!(said.out.contains("@@\n-{\"n\":1,\"most\":10}\n-{\"n\":2,\"most\":20}\n\n"), "{}", said.out);
    Ok(())
}

#[test]
fn expired_input_is_mentioned() -> Result<()> {
    let node = deployed(&rule("select n from events"))?;
    (1..=3).try_for_each(|n| send(&node, "a", format!("{{\"n\":{n}}}")))?;
    crate::results(&node, 3)?;
    assert_eq!(at(&node, "", "p", "p")?.err, "");

    node.block_on(node.source_log("p", "events")?.purge().keep(1))?;
    let said = at(&node, "", "p", "p")?;
    said.is(0, "out: 1 in both\n");
    assert!(said.err.contains("have expired") && said.err.contains("empty state"), "{}", said.err);
    Ok(())
}

#[test]
fn a_source_on_a_device_is_read_at_that_device() -> Result<()> {
    let start = |keys: &str| Node::from_file(GAROA, &format!("{keys}\nswitches.discovery = false"), &[]);
    let cloud = start("name = 'cloud'\nlayer = 'cloud'")?;
    let bed = start(&format!("name = 'bed'\nlayer = 'device'\ncloud = {:?}", cloud.endpoint("node")))?;
    let on_device = |epl| rule(epl).replace("sender =", "on = 'device', sender =");
    with_file(&cloud, "deploy", &on_device("select n from events"))?;
    until("the pipeline", || bed.takes_events("p", "events"))?;
    send(&bed, "a", r#"[{"n":1},{"n":2}]"#)?;

    let new = on_device("select n from events where n > 1");
    at(&cloud, &new, "p", "new.toml")?.refuses("on the device layer");
    assert!(at(&bed, &new, "p", "new.toml")?.out.ends_with("out: 1 in both, 1 only in p@1\n"));
    Ok(())
}
