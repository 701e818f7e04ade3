//! Sinks that write to a database.

use std::process::Command;

use anyhow::Result;
use garoa_harness::{Node, Postgres, Signal, until};
use serde_json::json;

use super::{cloud, is_well, pipeline, reports};
use crate::dead::{has_letters, replay};
use crate::forks::go_back;
use crate::{output, results, send, with_file};

const TABLE: &str = r#""a""; drop table b; --""#;

fn writing(url: &str, columns: &str) -> String {
    let sink = format!(
        r#"sink.out = {{ from = ['keyed'], sql = {{ url = '{url}', table = 'a"; drop table b; --' }} }}"#
    );
    pipeline("", &sink).replace("select *", &format!("select id, n{columns}"))
}

fn send_all(node: &Node, numbers: impl Iterator<Item = u64>) -> Result<()> {
    send(node, "a", String::from_iter(numbers.map(|n| format!("{n}\n"))))
}

fn gives(query: &dyn Fn(&str) -> Result<String>, sql: &str, expected: &str) -> Result<()> {
    until(expected, || {
        let found = query(sql)?;
        anyhow::ensure!(found.trim_end() == expected, "{found}");
        Ok(true)
    })
}

fn has_each_once(query: &dyn Fn(&str) -> Result<String>, count: u64) -> Result<()> {
    gives(
        query,
        &format!("select count(*), count(distinct n), max(n) from {TABLE}"),
        &format!("{count}|{count}|{count}"),
    )
}

/// Leaves it with the rows from 1 to 2006.
fn is_exact(node: &mut Node, url: &str, query: &dyn Fn(&str) -> Result<String>) -> Result<()> {
    with_file(node, "deploy", &writing(url, ""))?;
    send(node, "%27%29%3B%0A%22%5C", "1")?;
    gives(query, &format!("select id from {TABLE}"), "');\n\"\\")?;

    // The bridge's own record of its place goes back, and the database's counts.
    go_back(
        node,
        |name| name.contains("checkpoints"),
        |node| send_all(node, 2..=1000).and(has_each_once(query, 1000)),
    )?;
    send_all(node, 1001..=2000)?;
    node.process("gateway")?.signal(Signal::KILL);
    with_file(node, "upgrade", &writing(url, r#", n / 2 as `half;"`, {n} as list"#))?;
    send_all(node, 2001..=2001)?;
    has_each_once(query, 2001)?;
    gives(
        query,
        &format!(r#"select "half;""", list from {TABLE} where n >= 2000 order by n"#),
        "|\n1000.5|[2001]",
    )?;

    query(&format!("create unique index once on {TABLE} (n); insert into {TABLE} (n) values (2004)"))?;
    send_all(node, 2002..=2006)?;
    has_letters(node, 1).and(has_each_once(query, 2006))?;
    assert_eq!(node.dead_letters("p")?[0].event["n"], json!(2004));
    query(&format!("drop index once; delete from {TABLE} where n = 2004"))?;
    replay(node, &[]).and(has_each_once(query, 2006))
}

#[test]
#[ignore = "needs sqlite3"]
fn sqlite_has_each_result_once() -> Result<()> {
    let mut node = cloud()?;
    let file = node.folder().join("my results.db");
    let query =
        |sql: &str| output(Command::new("sqlite3").args(["-cmd", ".timeout 5000"]).arg(&file).arg(sql));
    let url = format!("sqlite://{}", file.display());
    is_exact(&mut node, &url, &query)?;
    with_file(&node, "upgrade", &writing(&url, ", n / 0.0 as endless"))?;
    send_all(&node, 2007..=2007)?;
    gives(&query, &format!("select typeof(endless), endless > 1e308 from {TABLE} where n = 2007"), "real|1")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgresql_has_each_result_once_also_through_its_crashes() -> Result<()> {
    let (mut node, mut postgres) = (cloud()?, Postgres::start()?);
    is_exact(&mut node, &postgres.url(), &|sql| postgres.query(sql))?;
    send_all(&node, 2007..=20_000)?;
    postgres.crash();
    send_all(&node, 20_001..=20_001)?;
    results(&node, 20_001).and(reports(&node, "cannot connect"))?;
    let shown = node.garoa(&["status"])?
        + &node.garoa(&["history", "p", "--json"])?
        + &std::fs::read_to_string(node.folder().join("node.log"))?;
    assert!(!shown.contains(Postgres::PASSWORD) && !shown.contains("p%40ss"), "{shown}");
    postgres.start_again()?;
    has_each_once(&|sql| postgres.query(sql), 20_001)?;
    node.garoa(&["acknowledge", "p"]).and(is_well(&node))
}
