//! What a gate reads: the NATS protocol under each kind of peer's rules, greetings and tokens.

use std::sync::LazyLock;

use garoa_access::{Authority, Caller, Greeting, Keys, PublicKey, Role, Rules, Side};
use garoa_plan::Layer;

use crate::{Seeds, seeds};

const CLIENT: Role = Role::Client { publishes: true, subscribes: Some(Keys::Own) };

/// The gate's node, and its peer.
const LINKS: [(&str, Layer, &str, Role, Side); 7] = [
    ("cloud", Layer::Cloud, "bed", CLIENT, Side::Client),
    ("cloud", Layer::Cloud, "root", Role::Admin, Side::Client),
    ("cloud", Layer::Cloud, "bed", Role::Node(Layer::Device), Side::Below),
    ("cloud", Layer::Cloud, "fog", Role::Node(Layer::Fog), Side::Below),
    ("fog", Layer::Fog, "cloud", Role::Node(Layer::Cloud), Side::Above),
    ("bed", Layer::Device, "fog", Role::Node(Layer::Fog), Side::Above),
    ("bed", Layer::Device, "peer", Role::Node(Layer::Device), Side::Client),
];

fn caller(name: &str, role: Role) -> Caller {
    Caller { name: name.into(), role, issued: 5 }
}

/// The number of a link, and what its peer sends.
pub fn gate(bytes: &[u8]) {
    let Some((link, bytes)) = bytes.split_first() else { return };
    let (own, layer, peer, role, side) = LINKS[usize::from(*link) % LINKS.len()];
    let (own, peer) = (&caller(own, Role::Node(layer)), &caller(peer, role));
    let rules = Rules { own, peer, side, is_handed: &|_, operator| operator == "near" };
    let (mut passed, mut in_two, mut again) = (Vec::new(), Vec::new(), Vec::new());
    let Ok(length) = rules.screen(bytes, &mut passed) else { return };

    let first = rules.screen(&bytes[..bytes.len() / 2], &mut in_two).unwrap();
    assert_eq!(rules.screen(&bytes[first..], &mut in_two), Ok(length - first));
    assert!(in_two == passed, "what passes depends on where the stream is cut");

    // Rewriting may take a line past the limit, and only a node's frames are both checked and left as they
    // are.
    if passed.len() < garoa_access::MAX_LINE_BYTES {
        assert_eq!(rules.screen(&passed, &mut again), Ok(passed.len()));
        assert!(!matches!(role, Role::Node(_)) || again == passed, "what has passed is read in another way");
    }
}

pub fn gate_seeds() -> Seeds {
    let message = |start: &str, body: &str| format!("{start} {}\r\n{body}\r\n", body.len());
    let headers = "NATS/1.0\r\nNats-Msg-Id: 7\r\nGaroa-Seq: 2\r\n\r\n";
    let read = r#"{"stream_name":"s","config":{"name":"r","deliver_subject":"node.bed.guest.b","ack_policy":0,
        "mem_storage":0,"deliver_policy":0,"opt_start_seq":1,"flow_control":0,"idle_heartbeat":1}}"#;
    let streams = [
        "PING\r\nSUB garoa.p.out.k.bed q 1\r\nUNSUB 1\r\nLS+ node.bed.inbox.a.*\r\nINFO {}\r\n".into(),
        message(&format!("HPUB garoa.p.in.s.bed _INBOX.a {}", headers.len()), &format!("{headers}{{}}")),
        message("LMSG garoa.p.op._near-in-cloud.v1.@bed.data + node.bed.inbox.a q", "x"),
        message("LMSG node.bed.garoa.p.origin.s.tick | q r", ""),
        message("PUB node.bed.garoa.p.checkpoint.near.v1.0.head node.bed.guest.a", ""),
        message("LMSG $JS.bed.API.CONSUMER.CREATE.p:log:near:v1:0.r node.bed.guest.a", read),
        message(
            "LMSG $JS.cloud.API.STREAM.MSG.GET.KV_garoa node.bed.inbox.a",
            r#"{"last_by_subj":"$KV.garoa.release.p.1"}"#,
        ),
        message(
            "PUB $JS.API.STREAM.PURGE.p:checkpoints node.bed.guest.a",
            r#"{"filter":"node.bed.garoa.p.checkpoint.near.>","seq":1}"#,
        ),
    ];
    let on_each_link =
        |it: &String| Vec::from_iter((0..LINKS.len()).map(|at| format!("{}{it}", at as u8 as char)));
    seeds(streams.iter().flat_map(on_each_link))
}

pub fn greeting(bytes: &[u8]) {
    for read in [Greeting::connect, Greeting::info] {
        let Ok(greeting) = read(bytes) else { continue };
        let line = greeting.without_login().line();
        assert_eq!(line.find(['\r', '\n']), Some(line.len() - 2));
        assert!(read(line.as_bytes()).unwrap().secret().is_none());
    }
}

pub fn greeting_seeds() -> Seeds {
    seeds([r#"CONNECT {"auth_token":"a.b","Pass":"\r\n","protocol":1}"#, r#"info {"urls":["a"],"user":""}"#])
}

static AUTHORITY: LazyLock<(Authority, PublicKey)> = LazyLock::new(|| {
    let authority = Authority::new().unwrap();
    let node = authority.enrol(&caller("bed", Role::Node(Layer::Device)), &[]).unwrap();
    (authority, node.trust.unwrap().tokens)
});

/// As a token and as a certificate, which nobody has signed, and as the name in a token that is signed.
pub fn token(bytes: &[u8]) {
    let ((authority, key), text) = (&*AUTHORITY, String::from_utf8_lossy(bytes));
    assert_eq!(key.bearer(&text), None);
    Caller::of_certificate(&bytes.into());
    let holder = caller(&text, CLIENT);
    if let Ok(enrolment) = authority.enrol(&holder, &[]) {
        assert_eq!(key.bearer(&enrolment.token.unwrap()), Some(holder));
    }
}

pub fn token_seeds() -> Seeds {
    seeds(["a/b \"c\"\n", "_", &format!("Z2Fyb2E6MS9hZG1pbi9hLzU.{}", "A".repeat(86))])
}
