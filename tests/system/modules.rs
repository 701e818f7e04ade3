//! WebAssembly operators and functions, which `make modules` builds.

use anyhow::Result;
use garoa_harness::{Signal, rises_to};
use serde_json::json;

use crate::load::{Load, flows};
use crate::{deployed, own_file, results, send, until_idle, with_file};

pub fn module(name: &str) -> String {
    own_file(&format!("target/modules/{name}.wasm"))
}

const SOURCE: &str = "name = 'p'\nsource.events = { schema = 'id string, n long', sender = 'id' }\n";

#[test]
fn a_tuple_that_traps_loops_or_runs_out_of_memory_is_set_aside_and_leaves_no_trace() -> Result<()> {
    let node = deployed(&format!(
        "{SOURCE}operator.tally = {{ from = ['events'], key = 'id', wasm = '{}' }}\nsink.out.from = ['tally']",
        module("unruly")
    ))?;
    let load = Load::start(&node)?;
    send(&node, "probe", r#"[{"n":1},{"n":-1},{"n":-2},{"n":-3},{"n":2}]"#)?;
    node.process("operator p tally")?.signal(Signal::KILL);
    send(&node, "probe", r#"{"n":3}"#)?;
    let total = load.stop(&node)?.values().sum::<u64>() + 3;

    let events = results(&node, total)?;
    assert_eq!((events.len() as u64, events.iter().find(|it| it["seen"] != it["n"])), (total, None));
    let letters = node.dead_letters("p")?;
    assert_eq!(letters.len(), 3);
    for (letter, (n, cause)) in
        letters.iter().zip([(-1, "minus one"), (-2, "out of fuel"), (-3, "out of memory")])
    {
        assert!(letter.event["n"] == n && letter.reason.contains(cause), "{}", letter.reason);
    }
    Ok(())
}

#[test]
fn a_module_converts_its_state_and_one_that_cannot_start_leaves_the_old_release_running() -> Result<()> {
    let bursts = |wasm: &str| {
        format!(
            "{SOURCE}operator.boiling = {{ from = ['events'], epl = 'select id, n, 212.0 as temp from events' }}
            operator.burst = {{ from = ['boiling'], key = 'id', wasm = '{wasm}' }}
            sink.out.from = ['events']
            sink.bursts.from = ['burst']"
        )
    };
    let node = deployed(&bursts(&module("burst-1")))?;
    let load = Load::start(&node)?;
    let whole = std::fs::read(module("burst-2"))?;
    std::fs::write(node.folder().join("cut.wasm"), &whole[..whole.len() / 2])?;
    let unfit = [
        ("cut.wasm".to_owned(), "not a valid module"),
        ("gone.wasm".to_owned(), "gone.wasm"),
        (module("functions"), "is not an operator"),
        (module("compress-1"), "sender"),
        (module("unruly"), "it cannot count a total"),
    ];
    for (wasm, cause) in unfit {
        let refusal = with_file(&node, "upgrade", &bursts(&wasm)).unwrap_err().to_string();
        assert!(refusal.contains(cause) && node.status("p")?["release"] == 1, "{refusal}");
        flows(&node)?;
    }

    assert!(
        with_file(&node, "upgrade", &bursts(&module("burst-2")))?.contains("by the new module's transform")
    );
    let sent: u64 = load.stop(&node)?.values().sum();
    let readings =
        || Ok(node.results("p", "bursts")?.iter().filter_map(|it| it.event["readings"].as_u64()).sum());
    rises_to("every reading to be in a burst", sent, readings)?;
    until_idle(&node)?;
    assert_eq!(readings()?, sent);
    for burst in node.results("p", "bursts")? {
        assert_eq!(burst.event["mean"], if burst.path.ends_with("burst@1") { 212.0 } else { 100.0 });
    }
    Ok(())
}

#[test]
fn a_rule_calls_a_modules_functions_and_a_call_that_fails_is_undone() -> Result<()> {
    let node = deployed(&format!(
        "name = 'p'
        source.events.schema = 'v double, trim int'
        sink.out.from = ['range']
        [operator.range]
        from = ['events']
        functions = ['{}']
        epl = 'select count(*) as seen, trimmed_range(window(v), trim) as kept from events#length(9)'",
        module("functions")
    ))?;
    send(&node, "a", r#"[{"v":1,"trim":0},{"v":99,"trim":-1},{"v":3,"trim":0}]"#)?;
    let expected = [(1, 1.0), (2, 3.0)]
        .map(|(seen, high)| json!({ "seen": seen, "kept": { "low": 1.0, "high": high } }));
    assert_eq!(results(&node, 2)?, expected);
    assert!(node.dead_letters("p")?[0].reason.contains("`trim` cannot be negative"));
    Ok(())
}
