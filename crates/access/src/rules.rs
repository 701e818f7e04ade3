//! What each kind of peer may send to a node's broker, and listen to there. Whatever is not named is refused.
//!
//! The broker's own permissions would not do. They do not look at where a reply or a consumer is sent, and through
//! either a peer could write to any subject.

use garoa_plan::{CLOUD, Layer, subject};

use crate::frame::Message;
use crate::jetstream::{Call, Verb};
use crate::{Caller, Keys, Role};

/// For one connection.
pub struct Rules<'a> {
    /// The node whose broker it is.
    pub own: &'a Caller,
    pub peer: &'a Caller,
    pub side: Side,
    /// Whether the work of this pipeline's operator has been handed to the peer or, through it, to a host above.
    pub is_handed: &'a dyn Fn(&str, &str) -> bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// An admin, a publisher, a subscriber, or a peer that hosts some of this node's work.
    Client,
    /// The link from a node below.
    Below,
    /// The link to the node above.
    Above,
}

type Tokens<'a> = [&'a str];

fn tokens(subject: &str) -> Vec<&str> {
    subject.split('.').collect()
}

fn is_literal(token: &str) -> bool {
    !matches!(token, "*" | ">")
}

/// Whose subject it is, and the rest of it.
fn locate<'a, 'b>(subject: &'b Tokens<'a>) -> (&'a str, &'b Tokens<'a>) {
    match subject {
        ["node", node, rest @ ..] => (node, rest),
        _ => (CLOUD, subject),
    }
}

impl Rules<'_> {
    pub(crate) fn may_send(&self, message: &Message) -> bool {
        let (subject, reply) = (tokens(message.subject), message.reply.map(tokens));
        // The broker would send a trace of the message wherever such a header says.
        let is_traced = || message.headers.windows(10).any(|it| it.eq_ignore_ascii_case(b"Nats-Trace"));
        match (self.peer.role, self.side) {
            (Role::Admin, Side::Client) => true,
            (Role::Client { publishes, .. }, Side::Client) => {
                publishes
                    && matches!(subject[..], ["garoa", _, "in", _, sender] if sender == self.token())
                    && reply.is_none_or(|reply| matches!(reply[..], ["_INBOX", _, ..]))
            }
            (Role::Node(_), _) if !is_traced() => match (&subject[..], reply.as_deref()) {
                (["$JS", "FC", ..], None) => true,
                (_, None | Some(["$JS", "ACK" | "FC", ..])) if self.may_answer(&subject) => true,
                (_, reply) => self.may_ask(&subject, reply.unwrap_or_default(), message.body),
            },
            _ => false,
        }
    }

    pub(crate) fn may_listen(&self, subject: &str) -> bool {
        match (self.peer.role, self.side, &tokens(subject)[..]) {
            (Role::Admin, Side::Client, _) => true,
            // An inbox is private because its name cannot be guessed.
            (Role::Client { .. }, Side::Client, ["_INBOX", name, ..]) => is_literal(name),
            (Role::Client { subscribes: Some(Keys::All), .. }, Side::Client, ["garoa", _, "out", ..]) => true,
            (Role::Client { subscribes: Some(_), .. }, Side::Client, ["garoa", _, "out", _, key]) => {
                *key == self.token()
            }
            (Role::Node(_), Side::Below | Side::Above, ["$LDS", ..] | ["$JS", "FC", ..]) => true,
            (
                Role::Node(_),
                Side::Below,
                ["$JS", node, "API", ..] | ["node", node, "inbox" | "garoa", ..],
            ) => self.speaks_for(node),
            // A fog's own guests, and the answers to a replay of its late backlog.
            (Role::Node(Layer::Fog), Side::Below, ["node", node, "guest", name, ..]) => {
                self.speaks_for(node) && is_literal(name)
            }
            (Role::Node(_), Side::Above | Side::Client, ["node", node, rest @ ..])
                if *node == self.own.name =>
            {
                match rest {
                    ["guest", name, ..] => is_literal(name),
                    ["garoa", pipeline, "control", operator, ..] => (self.is_handed)(pipeline, operator),
                    _ => matches!(rest, ["garoa", _, "origin", _, "pace"]),
                }
            }
            (Role::Node(_), Side::Above, ["$JS", node, "API", ..] | ["node", node, ..]) => {
                is_literal(node) && *node != self.own.name
            }
            (Role::Node(_), Side::Above, ["garoa", _, "op" | "origin", ..]) => true,
            _ => false,
        }
    }

    fn token(&self) -> String {
        subject::token(Some(&self.peer.name))
    }

    /// A fog carries the traffic of whichever devices come to it.
    fn speaks_for(&self, node: &str) -> bool {
        let is_another = is_literal(node) && node != self.own.name && node != CLOUD;
        match (self.side, self.peer.role) {
            (Side::Below, Role::Node(Layer::Fog)) | (Side::Above, _) => is_another,
            _ => self.side == Side::Below && node == self.peer.name,
        }
    }

    /// A node's own processes wait at its `inbox`, and the copies of its operators that others host at its `guest`.
    fn may_answer(&self, subject: &Tokens) -> bool {
        match (subject, self.side) {
            (["node", node, "inbox", ..], Side::Above | Side::Client) if *node == self.own.name => true,
            (["node", node, "guest", ..], _) => self.speaks_for(node),
            (["node", node, "inbox", ..], _) => self.speaks_for(node) && *node != self.peer.name,
            _ => false,
        }
    }

    fn may_ask(&self, subject: &Tokens, reply: &Tokens, body: &[u8]) -> bool {
        let own = self.own.name.as_str();
        let (node, rest) = match subject {
            ["$JS", "API", rest @ ..] if self.side == Side::Client => (own, rest),
            ["$JS", node, "API", rest @ ..] => (*node, rest),
            _ => locate(subject),
        };
        let call = (subject[0] == "$JS").then(|| Call::read(rest, body)).flatten();
        let rest = if subject[0] == "$JS" { &[] } else { rest };
        match (reply, self.side) {
            // A fog passes it on to a device, which has rules of its own.
            (_, Side::Above) if self.speaks_for(node) => {
                matches!(reply, [] | ["node", _, "inbox" | "guest", ..])
            }
            ([], _) => match rest {
                ["garoa", _, "origin", _, "tick"] => true,
                ["garoa", _, "origin", _, "slow"] => self.side != Side::Below && node == own,
                ["garoa", _, "origin", _, "pace"] => self.speaks_for(node),
                _ => false,
            },
            (["node", asker, "inbox", ..], _) if self.speaks_for(asker) => match (rest, call) {
                (["garoa", _, "op", _, _, from, _], _) => from.strip_prefix('@') == Some(asker),
                (["garoa", _, "control", ..], _) => node == *asker,
                (_, call) => call.is_some_and(|call| is_for_broadcast(&call, asker)),
            },
            (["node", home, "guest", ..], Side::Above | Side::Client) if *home == own && node == own => {
                call.map_or_else(|| self.is_own_output(rest), |call| self.is_for_handed_work(&call))
            }
            _ => false,
        }
    }

    /// Only the cloud is above a fog, and it replays that fog's late backlog.
    fn is_replaying(&self) -> bool {
        self.side == Side::Above && self.own.role == Role::Node(Layer::Fog)
    }

    fn is_own_output(&self, subject: &Tokens) -> bool {
        match subject {
            // With a release and a reader, which tells an edge from a log.
            ["garoa", pipeline, "op", operator, _, _, _, _, _] => (self.is_handed)(pipeline, operator),
            ["garoa", pipeline, "op", operator, _, _, "tick" | "room"] => {
                (self.is_handed)(pipeline, operator)
            }
            ["garoa", pipeline, "checkpoint", operator, ..] => (self.is_handed)(pipeline, operator),
            _ => matches!(subject, ["garoa", _, "backlog", "bookmark"]) && self.is_replaying(),
        }
    }

    fn is_for_handed_work(&self, Call { stream, verb }: &Call) -> bool {
        let own = self.own.name.as_str();
        match (&stream[..], verb) {
            (_, Verb::Read(to)) if !matches!(tokens(to)[..], ["node", home, "guest", ..] if home == own) => {
                false
            }
            ([pipeline, "log", operator, _, _], _) => (self.is_handed)(pipeline, operator),
            ([_, "backlog"], _) => self.is_replaying(),
            ([_, "checkpoints"], Verb::Get(Some(on)) | Verb::Purge(Some(on))) => {
                matches!(locate(&tokens(on)).1, ["garoa", pipeline, "checkpoint", operator, ..] if (self.is_handed)(pipeline, operator))
            }
            (["KV_garoa"], Verb::Get(Some(key))) => {
                matches!(tokens(key)[..], ["$KV", "garoa", "release" | "rollout" | "module", ..])
            }
            _ => false,
        }
    }
}

/// Every node below gets every broadcast, and looks up the releases that it was sent under.
fn is_for_broadcast(Call { stream, verb }: &Call, asker: &str) -> bool {
    match (&stream[..], verb) {
        ([_, "broadcast", _, _], Verb::Describe | Verb::Get(_)) => true,
        ([_, "broadcast", _, _], Verb::Read(to)) => {
            matches!(tokens(to)[..], ["node", node, "inbox", ..] if node == asker)
        }
        (["KV_garoa"], Verb::Get(Some(key))) => match tokens(key)[..] {
            ["$KV", "garoa", "holder", _, node] => node == asker,
            _ => matches!(tokens(key)[..], ["$KV", "garoa", "release" | "rollout", ..]),
        },
        _ => false,
    }
}
