//! Sources that watch problems.

use anyhow::{Result, ensure};
use garoa_harness::{Link, Node, Signal, until};
use serde_json::Value;

use super::{PIPELINE, device, on_a_device, record};
use crate::bridges::server::Server;
use crate::{GAROA, send, with_file};

fn pager(layer: &str, url: &str) -> String {
    format!(
        "name = 'pager'
         source.trouble = {{ watch = 'problems', on = '{layer}' }}
         operator.page = {{ from = ['trouble'], key = 'id', epl = 'select *, occurrences as n from trouble' }}
         sink.out = {{ from = ['page'], webhook.url = '{url}/page' }}"
    )
}

/// Waits until the webhook has had a page with these words in its text, and gives all that it has had, each once.
fn paged(server: &Server, words: &str) -> Result<Vec<Value>> {
    let pages = || {
        let mut requests = server.got("/page");
        requests.dedup_by_key(|it| it.headers["webhook-id"].clone());
        Vec::from_iter(requests.iter().filter_map(|it| serde_json::from_str::<Value>(&it.body).ok()))
    };
    until(words, || {
        ensure!(
            pages().iter().any(|it| it["text"].as_str().is_some_and(|text| text.starts_with(words))),
            "{:?}",
            pages()
        );
        Ok(true)
    })?;
    Ok(pages())
}

fn changes(pages: &[Value], kind: &str) -> Vec<Value> {
    pages.iter().filter(|it| it["kind"] == kind).map(|it| it["change"].clone()).collect()
}

#[test]
fn a_devices_problems_and_alerts_reach_a_webhook_once_each_though_the_manager_dies() -> Result<()> {
    let (cloud, server) = (Node::start(GAROA)?, Server::start(|_| Some("200 OK"))?);
    let mut bed = device(cloud.endpoint("node"), r#"<policy name="connection" value="up" action="alert"/>"#)?;
    with_file(&cloud, "deploy", &pager("cloud", &server.url))?;
    with_file(&cloud, "deploy", &on_a_device(PIPELINE))?;
    until("the source", || send(&bed, "a", r#"{"n":"one"}"#).map(|()| true))?;
    paged(&server, "bed: connection")?;
    paged(&server, "p: bed: events@1: an event was set aside: field `n`")?;

    cloud.process("manager --")?.signal(Signal::KILL);
    bed.stop(Signal::TERM)?;
    let pages = paged(&server, "bed: it is absent")?;
    assert_eq!([changes(&pages, "alert"), changes(&pages, "set_aside")], [["raised"], ["raised"]]);

    std::fs::write(bed.folder().join("policies.xml"), "<policies></policies>")?;
    bed.start_again()?;
    until("it to be acknowledged", || Ok(cloud.garoa(&["acknowledge", "p"])?.contains("set aside")))?;
    paged(&server, "cleared: bed: it is absent")?;
    paged(&server, "cleared: bed: alert")?;
    let pages = paged(&server, "cleared: p: bed: events@1")?;
    for kind in ["alert", "set_aside", "absent"] {
        assert_eq!(changes(&pages, kind), ["raised", "cleared"], "{pages:?}");
        let ids = Vec::from_iter(pages.iter().filter(|it| it["kind"] == kind).map(|it| &it["id"]));
        assert_eq!(ids[0], ids[1]);
    }
    Ok(())
}

#[test]
fn a_device_keeps_what_it_raises_offline_and_a_page_that_is_refused_causes_no_other() -> Result<()> {
    let (cloud, server) = (Node::start(GAROA)?, Server::start(|_| Some("400 No"))?);
    let link = Link::to(&cloud)?;
    let bed =
        device(link.url(), r#"<policy name="connection" value="down" action="alert" repetitions="10"/>"#)?;
    let both =
        format!("{}\nsource.own.watch = 'problems'\nsink.seen.from = ['own']", pager("device", &server.url));
    with_file(&cloud, "deploy", &both)?;
    until("the source", || bed.takes_events("pager", "trouble"))?;
    link.close();
    record("alert", || bed.describe("bed"))?;
    link.open();
    paged(&server, "bed: connection")?;
    assert_eq!(record("set_aside", || cloud.status("pager"))?["operator"], "out");

    // The look that finds this finds the refused pages too.
    with_file(&cloud, "deploy", PIPELINE)?;
    send(&cloud, "a", "{")?;
    let seen = || anyhow::Ok(Vec::from_iter(cloud.results("pager", "seen")?.into_iter().map(|it| it.event)));
    until("another pipeline's problem", || Ok(!changes(&seen()?, "set_aside").is_empty()))?;
    assert!(seen()?.iter().all(|it| it["operator"] != "out"), "{:?}", seen()?);
    Ok(())
}
