//! Nodes, their work and their journals.

use bytesize::ByteSize;
use garoa_proto::{JournalEntry, LinkUse, NodeStatus, Placement};

use super::{second, table};

pub fn nodes(nodes: &[NodeStatus]) -> String {
    let heading = "NODE\tLAYER\tSTATE\tLINKED TO\tCPU\tMEMORY\tRESPONSE\tRULES\tAWAY\tGUESTS";
    let rows = table([heading.to_owned()].into_iter().chain(nodes.iter().map(row)));
    let problems = nodes.iter().map(|node| {
        let wiped = (node.wiped_at > 0).then(|| {
            format!("it came back wiped at {}; what it had not delivered is lost", second(node.wiped_at))
        });
        let texts = Vec::from_iter(node.problems.iter().cloned().chain(wiped));
        super::problems(&format!("{}: ", node.name), &texts, &node.problem_records)
    });
    rows + &problems.collect::<String>()
}

fn row(node: &NodeStatus) -> String {
    let NodeStatus { name, layer, mode, upstream, context, placements, .. } = node;
    if !node.is_present {
        return format!("{name}\t{layer}\tabsent\t\t\t\t\t\t\t");
    }
    let response = context.as_ref().and_then(|context| context.measures.as_ref()?.response);
    let cells = [
        Some(upstream.clone()).filter(|upstream| !upstream.is_empty()),
        context.as_ref().map(|context| format!("{:.0}%", context.cpu * 100.0)),
        context.as_ref().map(|context| ByteSize(context.memory_bytes).display().si().to_string()),
        response.map(|response| format!("{:.0} ms", response.mean)),
    ];
    let cells = cells.map(|cell| cell.unwrap_or_else(|| "-".into())).join("\t");
    let count = |is_it: fn(&Placement, &str) -> bool| placements.iter().filter(|it| is_it(it, name)).count();
    let own = count(|it, name| it.home == name);
    let away = count(|it, name| it.home == name && it.host != name && !it.host.is_empty());
    let manager = if node.has_manager { ", manager" } else { "" };
    format!("{name}\t{layer}\t{mode}{manager}\t{cells}\t{own}\t{away}\t{}", placements.len() - own)
}

pub fn node(node: &NodeStatus) -> String {
    let work = |Placement { pipeline, operator, home, host, .. }: &Placement| {
        format!("{pipeline}/{operator}\t{home}\t{}", if host.is_empty() { "none" } else { host })
    };
    let mut parts = vec![nodes(std::slice::from_ref(node))];
    parts.extend(node.link.as_ref().map(link));
    if !node.placements.is_empty() {
        parts
            .push(table(["RULE\tHOME\tHOST".to_owned()].into_iter().chain(node.placements.iter().map(work))));
    }
    parts.extend((!node.journal.is_empty()).then(|| moves(&node.journal)));
    parts.join("\n")
}

fn link(LinkUse { sent_bytes, received_bytes, events, bytes_per_event, round_trip_ms }: &LinkUse) -> String {
    let [sent, received] = [sent_bytes, received_bytes].map(|bytes| ByteSize(*bytes).display().si());
    let each = bytes_per_event.map_or("-".into(), |bytes| format!("{bytes:.1}"));
    let heading = "LINK SENT\tRECEIVED\tEVENTS\tBYTES FOR EACH\tROUND TRIP".to_owned();
    table([heading, format!("{sent}\t{received}\t{events}\t{each}\t{round_trip_ms:.0} ms")])
}

pub fn moves(entries: &[JournalEntry]) -> String {
    table(entries.iter().map(|JournalEntry { time, what, pipeline, operator, from, to, reason }| {
        let rule = if operator.is_empty() { String::new() } else { format!("{pipeline}/{operator}") };
        let way =
            if from.is_empty() || to.is_empty() { format!("{from}{to}") } else { format!("{from} → {to}") };
        format!("{}\t{what}\t{rule}\t{way}\t{reason}", second(*time))
    }))
}
