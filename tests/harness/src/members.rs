//! A replicated cloud.

use std::net::TcpListener;
use std::path::Path;

use anyhow::{Result, anyhow};

use crate::{Keys, Node};

pub const MEMBERS: [&str; 3] = ["cloud-1", "cloud-2", "cloud-3"];

impl Node {
    /// The [`MEMBERS`], each with `text` in its node file. Each one's client and commands know all three, as a
    /// user's would, and so work while it is down.
    pub fn members(program: impl AsRef<Path>, keys: Option<&Keys>, text: &str) -> Result<Vec<Node>> {
        let program = program.as_ref();
        // Apart from those that nodes choose for themselves, and from those of outgoing connections.
        let ports = std::iter::repeat_with(|| fastrand::u16(8_000..10_000));
        let free =
            Vec::from_iter(ports.flat_map(|it| TcpListener::bind(("127.0.0.1", it))).take(MEMBERS.len()));
        let mut table = String::new();
        for (name, listener) in MEMBERS.iter().zip(free) {
            table += &format!("members.{name} = \"{}\"\n", listener.local_addr()?);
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

        let [nats, grpc] =
            ["nats", "grpc"].map(|it| Vec::from_iter(members.iter().map(|own| own.endpoint(it).to_owned())));
        members.iter_mut().try_for_each(|member| member.reach_through(&nats, &grpc))?;
        Ok(members)
    }
}
