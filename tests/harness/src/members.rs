//! A replicated cloud.

use std::path::Path;

use anyhow::{Result, anyhow};

use crate::{Keys, Node, Port};

pub const MEMBERS: [&str; 3] = ["cloud-1", "cloud-2", "cloud-3"];

impl Node {
    /// The [`MEMBERS`], each with `text` in its node file. Each one's client and commands know all three, as a
    /// user's would, and so work while it is down.
    pub fn members(program: impl AsRef<Path>, keys: Option<&Keys>, text: &str) -> Result<Vec<Node>> {
        let program = program.as_ref();
        let ports = [Port::free()?, Port::free()?, Port::free()?];
        let mut table = String::new();
        for (name, port) in MEMBERS.iter().zip(&ports) {
            table += &format!("members.{name} = \"127.0.0.1:{}\"\n", port.number);
        }
        let start = |name: &str| {
            let text = format!("name = {name:?}\nlayer = \"cloud\"\n{table}{text}");
            match keys {
                Some(keys) => Node::guarded(
                    program,
                    keys,
                    &format!("credentials = {:?}\n{text}", keys.of("cloud")),
                    &[],
                ),
                None => Node::from_file(program, &text, &[]),
            }
        };
        let started = std::thread::scope(|scope| {
            MEMBERS.map(|name| scope.spawn(move || start(name))).map(|it| it.join())
        });
        let started = started.into_iter().map(|it| it.map_err(|_| anyhow!("a member's thread panicked"))?);
        let mut members: Vec<Node> = started.collect::<Result<_>>()?;
        members.iter_mut().zip(ports).for_each(|(member, port)| member.kept.push(port));

        let [nats, grpc] =
            ["nats", "grpc"].map(|it| Vec::from_iter(members.iter().map(|own| own.endpoint(it).to_owned())));
        members.iter_mut().try_for_each(|member| member.reach_through(&nats, Some(&grpc)))?;
        Ok(members)
    }

    /// Nodes that have stopped, all at once, since a member waits for the others.
    pub fn start_together<'a>(nodes: impl IntoIterator<Item = &'a mut Node>) -> Result<()> {
        std::thread::scope(|scope| {
            let starts = Vec::from_iter(nodes.into_iter().map(|node| scope.spawn(|| node.start_again())));
            starts
                .into_iter()
                .try_for_each(|it| it.join().map_err(|_| anyhow!("a node's thread panicked"))?)
        })
    }
}
