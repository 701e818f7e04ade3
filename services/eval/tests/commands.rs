//! `eval`, `explain` and `test`, from arguments and files to what they print.

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: garoa_eval::Command,
}

/// Runs a command among `files`. Gives its output, and its log with the refusal, if any, as the last line.
fn run(command: &str, files: &[(&str, &str)]) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let prefix = format!("{}/", folder.path().display());
    let words = command
        .split(' ')
        .map(|word| if word.contains('.') { format!("{prefix}{word}") } else { word.into() });
    let (mut out, mut log) = (Vec::new(), Vec::new());
    let outcome =
        Arguments::parse_from(["garoa".into()].into_iter().chain(words)).command.run_with(&mut out, &mut log);
    log.extend(outcome.err().map_or(String::new(), |error| format!("refused: {error:#}")).bytes());
    [out, log].map(|bytes| String::from_utf8(bytes).unwrap().replace(&prefix, "")).into()
}

const RULES: &str =
    "create schema R(v double, ts long);\n@name('hot') select irstream v from R(v > 1)#time(1 sec);";

fn eval(rules: &str, events: &str) -> (String, String) {
    run("eval a.epl e.jsonl", &[("a.epl", rules), ("e.jsonl", events)])
}

#[test]
fn eval_prints_rows_however_the_files_were_saved() {
    let events = "{\"time\": 5, \"type\": \"R\", \"event\": {\"v\": 2}}\n\n{\"time\": 9000.0}";
    let rows = "{\"time\":5,\"statement\":\"hot\",\"event\":{\"v\":2.0}}\n\
                {\"time\":1005,\"statement\":\"hot\",\"event\":{\"v\":2.0},\"removed\":true}\n";
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(eval(RULES, events), (rows.into(), String::new()));
    assert_eq!(eval(&windows(RULES), &windows(events)), (rows.into(), String::new()));
}

#[test]
fn eval_names_the_line_and_the_cause() {
    for (line, said) in [
        (
            r#"{"time": 9, "type": "r", "event": {}}"#,
            "refused: e.jsonl:2: the rules have no schema `r`; did you mean `R`?",
        ),
        (
            r#"{"time": 9, "type": "R", "event": {"v": "x"}}"#,
            "refused: e.jsonl:2: field `v`: expected double, found \"x\"",
        ),
        (r#"{"time": 9, "v": 1}"#, "refused: e.jsonl:2: unknown field `v`"),
        (r#"{"time": 9, "type": "R"}"#, "refused: e.jsonl:2: `type` and `event` go together"),
        ("[9]", "refused: e.jsonl:2: expected a JSON object"),
        (r#"{"time": 1}"#, "warning: e.jsonl:2: `time` goes back"),
        (
            r#"{"time": 9, "type": "R", "event": {"V": 1}}"#,
            "warning: e.jsonl:2: the event has fields that `R(v double, ts long)` lacks",
        ),
    ] {
        let (_, log) = eval(RULES, &format!("{{\"time\": 5}}\n{line}\n"));
        assert!(log.starts_with(said), "{log}");
    }
    assert_eq!(eval(RULES, "").1, "refused: e.jsonl has no events");
    assert!(eval("select\n  v from Q", "").1.starts_with("error: there is no stream `Q`\n --> a.epl:2:10\n"));
}

#[test]
fn eval_warns_when_seconds_are_taken_for_milliseconds() {
    assert!(eval(RULES, r#"{"time": 1767225600}"#).1.contains("`time` looks like seconds"));
    let (_, log) = eval(
        &RULES.replace("#time(", "#ext_timed(ts, "),
        r#"{"time": 1, "type": "R", "event": {"ts": 1767225600}}"#,
    );
    assert!(log.starts_with("warning: `ts` is 1767225600, which looks like seconds"), "{log}");
}

#[test]
fn eval_counts_rows_for_a_benchmark_and_stops_at_the_state_limit() {
    let events = "{\"time\": 1, \"type\": \"R\", \"event\": {\"v\": 2}}\n".repeat(12_000);
    let files = [("a.epl", RULES), ("e.jsonl", &events)];
    assert!(
        run("eval --bench a.epl e.jsonl", &files).0.starts_with(r#"{"events":12000,"rows":12000,"seconds":"#)
    );
    assert!(
        run("eval --state-limit 1 a.epl e.jsonl", &files)
            .1
            .ends_with("has reached its limit of 1048576 bytes")
    );
}

#[test]
fn explain_shows_the_indexes() {
    let rules =
        "create schema R(d string, v int); select a.v from pattern [every a=R -> R(d = a.d, v > a.v)]";
    let expected = "statement 2\n  waits for a=R\n  \
        for R, finds partial matches by a hash index on `d = a.d`, then checks `v > a.v`\n  emits a.v int\n";
    assert_eq!(run("explain a.epl", &[("a.epl", rules)]).0, expected);
}

#[test]
fn test_fails_on_a_wrong_a_missing_or_an_extra_row() {
    let test = |steps: &str| {
        let (out, log) =
            run("test t.cases", &[("a.epl", RULES), ("t.cases", &format!("rules a.epl\ncase c\n{steps}"))]);
        out + &log
    };
    let good = "send R {\"v\":\n  2}\nexpect {\"v\": 2}\n# comment\nwait 1 sec\nexpect removed hot {}";
    assert_eq!(test(good), "ok      t.cases: c\n1 passed, 0 failed\n");
    for (steps, said) in [
        ("send R {\"v\": 2}\nexpect {\"v\": 3}", "the row is hot {\"v\":2.0}\n --> t.cases:4:1"),
        ("send R {\"v\": 2}\nexpect {\"w\": 2}", "the row is hot"),
        ("send R {\"v\": 2}\nexpect cold {}", "the row is hot"),
        ("send R {\"v\": 0}\nexpect {}", "this row did not come"),
        ("send R {\"v\": 2}", "a row that was not expected: hot {\"v\":2.0}"),
        ("send R {\"w\": 2}", "a field that its schema lacks"),
        ("rule select w from R\nwait 1 sec", "`R` has no field `w`\n --> t.cases:3:13"),
        ("sned R {}", "did you mean `send`?"),
        ("", "this case has no steps"),
    ] {
        let printed = test(steps);
        assert!(printed.contains(said) && printed.contains("refused: "), "{printed}");
    }
}

#[test]
fn the_recipes_pass_and_are_what_the_docs_show() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let (recipes, mut out) = (root.join("examples/recipes"), Vec::new());
    let outcome =
        garoa_eval::Command::Test { paths: vec![recipes.clone()] }.run_with(&mut out, &mut std::io::stderr());
    assert!(outcome.is_ok(), "{}", String::from_utf8_lossy(&out));
    let docs = std::fs::read_to_string(root.join("docs/recipes.md")).unwrap();
    for path in recipes.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let is_shown = docs.contains(&std::fs::read_to_string(&path).unwrap());
        assert!(is_shown || path.extension().unwrap() != "epl", "docs/recipes.md lacks {}", path.display());
    }
}
