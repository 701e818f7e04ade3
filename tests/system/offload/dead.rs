//! Dead letters that began below the cloud.

use anyhow::Result;
use garoa_harness::{Link, rises_to, until};
use serde_json::json;

use super::{cloud, fog, taxi};
use crate::dead::{has_letters, listed, replay};
use crate::{send, with_file};

/// The rule on each layer refuses a long `note`, which is its key.
fn pipeline() -> String {
    let rule = |on| {
        format!(
            "operator.{on} = {{ from = ['events'], key = 'note', on = '{on}', epl = 'select id, n from events' }}\n"
        )
    };
    "name = 'p'\nsource.events = { schema = 'id string, note string, n int', sender = 'id' }\n".to_owned()
        + &["device", "fog", "cloud"].map(rule).concat()
        + "sink.out.from = ['device', 'fog', 'cloud']"
}

#[test]
fn letters_go_back_to_the_nodes_that_set_them_aside_or_wait_for_them() -> Result<()> {
    let cloud = cloud()?;
    let fog = fog("north", &cloud, "", "")?;
    let (to_cloud, to_fog) = (Link::to(&cloud)?, Link::to(&fog)?);
    let taxi = taxi(to_cloud.url(), &[to_fog.url()], "", "")?;
    taxi.links_to("north")?;
    with_file(&cloud, "deploy", &pipeline())?;
    taxi.gets_pipeline()?;
    send(&taxi, "a", json!({ "note": "n".repeat(300), "n": 1 }).to_string())?;
    has_letters(&cloud, 3)?;
    for (operator, home) in [("device", "taxi"), ("fog", "north"), ("cloud", "cloud")] {
        let letter = &listed(&cloud, &["--operator", operator])?[0];
        assert_eq!((&letter["node"], &letter["home"]), (&json!("taxi"), &json!(home)));
    }
    send(&taxi, "a", "oops")?;
    has_letters(&cloud, 4)?;
    with_file(&cloud, "upgrade", &pipeline().replace("key = 'note'", "key = 'id'"))?;

    [&to_cloud, &to_fog].iter().for_each(|link| link.close());
    let said = replay(&cloud, &[])?;
    assert!(
        said.contains("taxi cannot take letters now") && said.ends_with("2 replayed, 2 skipped\n"),
        "{said}"
    );
    [&to_cloud, &to_fog].iter().for_each(|link| link.open());
    until("the taxi's letters to go", || Ok(replay(&cloud, &[])?.ends_with(" 0 skipped\n")))?;
    rises_to("results", 3, || cloud.stored_count("p", "out"))?;
    has_letters(&cloud, 5)?;
    assert!(cloud.results("p", "out")?.iter().map(|it| &it.event).eq([&json!({ "id": "a", "n": 1 }); 3]));
    assert_eq!(listed(&cloud, &["--pending", "--node", "taxi"])?[0]["payload"], "oops");
    Ok(())
}
