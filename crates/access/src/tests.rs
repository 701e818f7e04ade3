use garoa_plan::Layer;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use crate::*;

const PUBLISHER: Role = Role::Client { publishes: true, subscribes: None };
const SUBSCRIBER: Role = Role::Client { publishes: false, subscribes: Some(Keys::Own) };
const READ: &str = r#"{"stream_name":"s","config":{"name":"r","deliver_subject":"TO","ack_policy":"none",
    "mem_storage":true,"deliver_policy":"all","opt_start_seq":1,"flow_control":true,"idle_heartbeat":1}}"#;

fn caller(name: &str, role: Role) -> Caller {
    Caller { name: name.into(), role, issued: 5 }
}

fn node(name: &str) -> Caller {
    caller(name, Role::Node(name.parse().unwrap_or(Layer::Device)))
}

/// What reaches the broker of `own`, which has handed over the operator `near` of the pipeline `p`.
fn screened(own: &str, peer: &Caller, side: Side, bytes: &[u8]) -> Result<String, Violation> {
    let rules =
        Rules { own: &node(own), peer, side, is_handed: &|pipeline, it| (pipeline, it) == ("p", "near") };
    let mut out = Vec::new();
    rules.screen(bytes, &mut out)?;
    // One character for each byte, so that a frame keeps its length.
    Ok(String::from_utf8_lossy(&out).replace(char::REPLACEMENT_CHARACTER, "?"))
}

/// Each line is `+` or `-`, and then a subject to listen to or, after `>`, a message: its subject, reply and body.
#[track_caller]
fn check(own: &str, peer: &Caller, side: Side, lines: &str) {
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (sends, listens) = if side == Side::Client { ("PUB", "SUB") } else { ("LMSG", "LS+") };
        let frame = match Vec::from_iter(line.split(' '))[1..] {
            [">", subject] => format!("{sends} {subject} 0\r\n\r\n"),
            [">", subject, reply, ref body @ ..] => {
                let body = body.concat();
                let body = body.strip_prefix("to:").map_or(body.clone(), |to| READ.replace("TO", to));
                format!("{sends} {subject} {reply} {}\r\n{body}\r\n", body.len())
            }
            _ => format!("{listens} {} 1\r\n", &line[2..]),
        };
        let passed = screened(own, peer, side, frame.as_bytes()).unwrap();
        assert_eq!(passed == frame, line.starts_with('+'), "{line}");
        assert!(passed == frame || passed.is_empty() || passed.contains(" denied."), "{line}");
    }
}

#[test]
fn a_client_speaks_and_listens_only_as_itself() {
    check(
        "cloud",
        &caller("bed.*", PUBLISHER),
        Side::Client,
        "
        + > garoa.p.in.vitals.bed%2E%2A _INBOX.a.b
        - > garoa.p.in.vitals.bed.* _INBOX.a.b
        - > garoa.p.in.vitals.other
        - > garoa.p.in.vitals
        - > garoa.p.in.vitals.bed%2E%2A $KV.garoa.rollout.p
        - > garoa.p.op.fever.v1.0.marker
        - > $JS.API.STREAM.DELETE.p:dead _INBOX.a.b
        + _INBOX.a.*
        - _INBOX.>
        - _INBOX.*.*
        - garoa.p.out.alerts.bed%2E%2A",
    );
    check(
        "cloud",
        &caller("*", SUBSCRIBER),
        Side::Client,
        "
        + garoa.*.out.*.%2A
        - garoa.p.out.alerts.*
        - garoa.p.out.>
        - garoa.p.in.vitals.%2A
        - garoa.p.*.alerts.%2A
        - >
        - > garoa.p.in.vitals.%2A",
    );
    let all = caller("desk", Role::Client { publishes: false, subscribes: Some(Keys::All) });
    check("cloud", &all, Side::Client, "+ garoa.*.out.> \n - garoa.p.> \n - garoa.p.dead.*");
    check(
        "cloud",
        &caller("root", Role::Admin),
        Side::Client,
        "+ > $JS.API.STREAM.LIST _INBOX.a \n + garoa.>",
    );
}

#[test]
fn a_device_sends_only_its_own_batches_and_reads_only_broadcasts() {
    check(
        "cloud",
        &node("bed"),
        Side::Below,
        r#"
        + > garoa.p.op._near-in-cloud.v1.@bed.marker node.bed.inbox.a
        + > node.fog.garoa.p.op._near-in-fog.v1.@bed.data node.bed.inbox.a
        - > garoa.p.op._near-in-cloud.v1.@other.data node.bed.inbox.a
        - > garoa.p.op._near-in-cloud.v1.@other.data node.other.inbox.a
        - > garoa.p.op._near-in-cloud.v1.0.marker node.bed.inbox.a
        - > garoa.p.op._near-in-cloud.v1.@bed.data $KV.garoa.release.p.1
        - > garoa.p.checkpoint.far.v1.0.head node.bed.inbox.a
        - > node.other.garoa.p.checkpoint.near.v1.0.head node.bed.inbox.a
        - > $KV.garoa.release.p.2 node.bed.inbox.a
        - > garoa.p.out.alerts.x
        - > garoa.p.origin.limits.slow
        - > node.other.garoa.p.origin.s.pace
        + > node.bed.guest.a $JS.ACK.s.c.1
        - > node.bed.guest.a $JS.API.STREAM.DELETE.p:dead
        - > node.other.guest.a
        - > node.cloud.inbox.a
        + > $JS.cloud.API.CONSUMER.CREATE.p:broadcast:_l:v1.r node.bed.inbox.a to:node.bed.inbox.b
        - > $JS.cloud.API.CONSUMER.CREATE.p:broadcast:_l:v1.r node.bed.inbox.a to:garoa.p.op.far.v1.0.marker
        - > $JS.cloud.API.CONSUMER.CREATE.p:out:alerts.r node.bed.inbox.a to:node.bed.inbox.b
        - > $JS.other.API.STREAM.MSG.GET.p:in:s node.bed.inbox.a {"seq":1}
        - > $JS.cloud.API.STREAM.PURGE.p:broadcast:_l:v1 node.bed.inbox.a {}
        + > $JS.cloud.API.STREAM.MSG.GET.KV_garoa node.bed.inbox.a {"last_by_subj":"$KV.garoa.release.p.1"}
        - > $JS.cloud.API.STREAM.MSG.GET.KV_garoa node.bed.inbox.a {"last_by_subj":"$KV.garoa.node.other"}
        - > $JS.cloud.API.STREAM.MSG.GET.KV_garoa node.bed.inbox.a {"last_by_subj":"$KV.garoa.release.p.1","LAST_BY_SUBJ":">"}
        - > $JS.cloud.API.STREAM.MSG.GET.KV_garoa node.bed.inbox.a {"filter":"$KV.garoa.release.p.1","seq":1}
        + node.bed.inbox.a.*
        + $JS.bed.API.STREAM.>
        - node.*.inbox.>
        - node.other.garoa.>
        - $JS.cloud.API.>
        - garoa.p.in.s.>
        - >"#,
    );
    check(
        "cloud",
        &node("fog"),
        Side::Below,
        "
        + > garoa.p.op._near-in-cloud.v1.@bed.data node.bed.inbox.a
        - > garoa.p.op.far.v1.0.marker node.fog.inbox.a
        - > $JS.bed.API.STREAM.INFO.p:log:near:v1:0 node.bed.guest.a
        + node.bed.inbox.a.*
        - node.cloud.inbox.>
        - garoa.p.>",
    );
}

#[test]
fn a_host_reaches_only_the_work_that_it_was_handed() {
    let lines = r#"
        + > $JS.bed.API.CONSUMER.CREATE.p:log:near:v1:0.r node.bed.guest.a to:node.bed.guest.b
        - > $JS.bed.API.CONSUMER.CREATE.p:log:near:v1:0.r node.bed.guest.a to:node.bed.garoa.p.op.other.v1.0.data
        - > $JS.bed.API.CONSUMER.CREATE.p:log:other:v1:0.r node.bed.guest.a to:node.bed.guest.b
        - > $JS.bed.API.STREAM.MSG.GET.p:in:s node.bed.guest.a {"seq":1}
        - > $JS.bed.API.STREAM.MSG.GET.q:log:near:v1:0 node.bed.guest.a {"seq":1}
        - > $JS.bed.API.STREAM.DELETE.p:log:near:v1:0 node.bed.guest.a {}
        + > $JS.bed.API.STREAM.MSG.GET.p:checkpoints node.bed.guest.a {"last_by_subj":"node.bed.garoa.p.checkpoint.near.v1.0.head"}
        - > $JS.bed.API.STREAM.MSG.GET.p:checkpoints node.bed.guest.a {"last_by_subj":"node.bed.garoa.p.checkpoint.*.v1.0.head"}
        - > $JS.bed.API.STREAM.MSG.GET.p:checkpoints node.bed.guest.a {"seq":1}
        - > $JS.bed.API.STREAM.PURGE.p:checkpoints node.bed.guest.a {"last_by_subj":"node.bed.garoa.p.checkpoint.near.>"}
        + > node.bed.garoa.p.checkpoint.near.v1.0.head node.bed.guest.a
        - > node.bed.garoa.p.checkpoint.other.v1.0.head node.bed.guest.a
        + > node.bed.garoa.p.op.near.v1.r1.out.0.data node.bed.guest.a
        - > node.bed.garoa.p.op.other.v1.r1.out.0.data node.bed.guest.a
        - > node.bed.garoa.p.op.near.v1.0.data node.bed.guest.a
        + > node.bed.garoa.p.op.near.v1.0.tick node.bed.guest.a
        - > node.bed.garoa.p.op.other.v1.0.room node.bed.guest.a
        - > $KV.garoa.release.p.1 node.bed.guest.a
        - > garoa.p.in.s.x
        - > local.node.bed.inbox.a
        + node.bed.guest.a.*
        + node.bed.garoa.p.control.near.v1.tally
        - node.bed.garoa.p.control.*.v1.tally
        - node.bed.guest.>
        - node.bed.inbox.>
        - node.bed.garoa.p.op.>
        - node.*.garoa.>
        - garoa.p.in.s.>
        - garoa.p.out.>"#;
    check("bed", &node("fog"), Side::Above, lines);
    check("bed", &node("peer"), Side::Client, lines);
}

#[test]
fn a_clients_headers_can_neither_trace_nor_take_anothers_id() {
    let headers = "NATS/1.0\r\nNats-Trace-Dest: x\r\nNats-Msg-Id: 7\r\nGaroa-Seq: 2\r\n\r\n";
    let sent = format!("hpub garoa.p.in.s.bed {} {}\n{headers}{{}}\r\n", headers.len(), headers.len() + 2);
    let passed = screened("cloud", &caller("bed", PUBLISHER), Side::Client, sent.as_bytes()).unwrap();
    assert_eq!(
        passed,
        "HPUB garoa.p.in.s.bed 46 48\r\nNATS/1.0\r\nNats-Msg-Id: bed.7\r\nGaroa-Seq: 2\r\n\r\n{}\r\n"
    );
    let linked = format!("HMSG node.bed.guest.a {0} {0}\r\n{headers}\r\n", headers.len());
    assert_eq!(screened("cloud", &node("bed"), Side::Below, linked.as_bytes()), Ok(String::new()));
}

#[test]
fn however_a_stream_is_cut_or_damaged_only_whole_frames_pass() {
    let stream = b"PING\r\nSUB _INBOX.a 1\r\nPUB garoa.p.in.s.bed 18\r\n\r\nPUB secret 0\r\n\r\n\r\nPUB secret 2\r\n{}\r\n";
    let screen = |bytes: &[u8]| screened("cloud", &caller("bed", PUBLISHER), Side::Client, bytes);
    let whole = screen(stream).unwrap();
    assert!(whole.ends_with("PUB denied.secret 0\r\n\r\n"));
    assert!((0..stream.len()).all(|end| whole.starts_with(&screen(&stream[..end]).unwrap())));
    assert_eq!(screen(b"PUB garoa.p.in.s.bed 2000000\r\n"), Err(Violation::TooLarge));
    assert_eq!(screen(&[b'x'; MAX_LINE_BYTES]), Err(Violation::Malformed));
    assert_eq!(screen(b"CONNECT {}\r\n"), Err(Violation::Malformed));

    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut damaged = stream.to_vec();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..damaged.len());
            damaged.splice(at..at + rng.usize(..2), rng.choice(*b" \t\r\n019+|H\xff"));
        }
        // What has passed is read the same way again, and has nothing more to refuse.
        if let Ok(passed) = screen(&damaged) {
            assert_eq!(screen(passed.as_bytes()).unwrap().replace("denied.denied.", "denied."), passed);
        }
    }
}

#[test]
fn credentials_name_their_holder_until_they_are_revoked() {
    let (authority, other) = (Authority::new().unwrap(), Authority::new().unwrap());
    let device = authority.enrol(&node("bed"), &["10.0.0.1".into()]).unwrap();
    let certificate = CertificateDer::from_pem_slice(device.certificate.unwrap().as_bytes()).unwrap();
    assert_eq!(Caller::of_certificate(&certificate), Some(node("bed")));

    let (trust, client) = (device.trust.unwrap(), caller("a/b \"c\"\n", PUBLISHER));
    let [own, foreign] = [authority, other].map(|it| it.enrol(&client, &[]).unwrap().token.unwrap());
    assert!(trust.release_key.is_none());
    assert_eq!(trust.tokens.bearer(&own).as_ref(), Some(&client));
    assert!(
        [foreign, own.replacen(char::is_uppercase, "a", 1), String::new()]
            .iter()
            .all(|it| trust.tokens.bearer(it).is_none())
    );
    assert_eq!([4, 5].map(|until| client.is_in(&[(client.name.clone(), until)].into())), [false, true]);
}
