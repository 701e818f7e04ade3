//! Which subscriptions a device hears of.
//!
//! A broker tells each linked broker of every subscription that it knows, so a fleet's upgrade would cost each device
//! as much as all the others start and stop. Two things prevent that. All devices give one [cluster name](DEVICES), and
//! a broker tells no member of a cluster what it has heard from another. That leaves the subscriptions of the nodes
//! above and of other fogs' devices, and the tunnel passes down only those that a device could publish to.

/// The name of every device's cluster, though none has a route to another. No node can have this name.
pub const DEVICES: &str = "_devices";

/// The device at the other end of a link.
pub(crate) struct Device {
    name: String,
}

impl Device {
    /// `None` if another kind of node has sent this `CONNECT` line.
    pub fn greeting(line: &[u8]) -> Option<Device> {
        let fields: serde_json::Value = serde_json::from_slice(line.strip_prefix(b"CONNECT")?).ok()?;
        let name = fields["name"].as_str().filter(|_| fields["cluster"] == DEVICES)?;
        Some(Device { name: name.to_owned() })
    }

    /// With credentials, its gate would drop users' subscriptions in any case.
    pub fn has_use_for(&self, subject: &str, is_guarded: bool) -> bool {
        match &Vec::from_iter(subject.split('.'))[..] {
            // The hosts of its work, and whoever watches it.
            ["node", node, ..] if *node == self.name || *node == "*" => true,
            // Any node's inlets, whose subjects are open to any sender, and the sources that broadcast.
            ["garoa", _, own @ ..] | ["node", _, "garoa", _, own @ ..]
                if matches!(own, ["op", _, _, "*", "*"] | ["origin", _, "tick"]) =>
            {
                true
            }
            ["$JS" | "$LDS", ..] => true,
            ["garoa", _, "op" | "control" | "checkpoint", ..] | ["node" | "$SRV", ..] => false,
            _ => !is_guarded,
        }
    }
}

#[test]
fn a_device_hears_of_the_ways_up_and_of_its_own_hosts() {
    let device = Device::greeting(br#"CONNECT {"name":"taxi","cluster":"_devices"}"#).unwrap();
    let cases = [
        ("garoa.p.op._near-in-cloud.v1.*.*", true, true),
        ("node.east.garoa.p.op._near-in-fog.v2.*.*", true, true),
        ("node.east.garoa.p.origin.limits.tick", true, true),
        ("$JS.east.API.STREAM.>", true, true),
        ("node.taxi.garoa.p.control.near.v1.*", true, true),
        ("node.taxi.guest.x.*", true, true),
        ("garoa.p.in.events.>", true, false),
        ("_INBOX.x.*", true, false),
        ("garoa.p.op.near.*.*.far.0.*", false, false),
        ("garoa.p.op.far.v1.0.data", false, false),
        ("garoa.p.control.far.v1.*", false, false),
        ("node.bus.garoa.p.op.events.v1.0.*", false, false),
        ("node.bus.inbox.x.*", false, false),
        ("$SRV.PING.garoa-manager", false, false),
    ];
    for (subject, unguarded, guarded) in cases {
        assert_eq!(
            [false, true].map(|it| device.has_use_for(subject, it)),
            [unguarded, guarded],
            "{subject}"
        );
    }
    assert!(Device::greeting(br#"CONNECT {"name":"east","cluster":"east"}"#).is_none());
}
