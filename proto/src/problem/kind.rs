//! The kinds of problem. Programs go by their names, so those never change.

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal, $remedy:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum ProblemKind {
            $($(#[$doc])* $kind,)*
        }

        impl ProblemKind {
            pub const ALL: &[ProblemKind] = &[$(ProblemKind::$kind,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(ProblemKind::$kind => $name,)*
                }
            }

            /// `{pipeline}` and `{node}` are filled in once they are known.
            pub(super) fn remedy(self) -> &'static str {
                match self {
                    $(ProblemKind::$kind => $remedy,)*
                }
            }
        }
    };
}

kinds! {
    /// Events have lately become dead letters.
    SetAside = "set_aside", "`garoa dead {pipeline}` lists them. Mend the cause, and add `--replay`.";
    /// Data is gone for good.
    Lost = "lost", "Nothing brings it back. `garoa acknowledge {pipeline}` takes this off the list.";
    /// Events' times look like seconds.
    TimeUnit = "time_unit", "Give the source `time_unit = \"s\"`.";
    /// A source's events have never had a value for one of its fields.
    MissingField = "missing_field", "Check its name in the schema against what is sent. If it is rare, `garoa acknowledge {pipeline}`.";
    /// Events have lately been taken after later ones, at their key's clock.
    Overtaken = "overtaken", "Give their sources a `lateness` as long as one sender can be behind another, and check the senders' clocks.";
    /// A process does not answer.
    Silent = "silent", "A dead or hung process is replaced by itself. If this lasts, read the node's log and `garoa nodes {node}`.";
    /// An operator keeps exiting, and is behind.
    Crashing = "crashing", "The node's log says why it exits.";
    /// An operator does not read its log.
    NotReading = "not_reading", "It stops reading when its output is not taken, or a policy stops it. Mend the pipeline's other problems first.";
    /// A log refuses more.
    LogFull = "log_full", "Mend what holds its reader up, or give that more partitions.";
    /// A reader's log takes none of an operator's output.
    OutputRefused = "output_refused", "Mend that reader's problems.";
    /// The stream of results or dead letters takes nothing.
    NotStoring = "not_storing", "Check the node's disk, and read `broker.log` in its directory.";
    /// Events wait for a rule's first copy of a table.
    TableOverdue = "table_overdue", "It comes from the cloud. Check the node's link, and the table in `garoa status {pipeline}`.";
    /// Events wait for an upgrade's marker.
    MarkerOverdue = "marker_overdue", "An old version upstream is stuck or behind. `garoa status {pipeline}` shows its backlog.";
    /// A step of a deployment or an upgrade fails.
    UpgradeFailing = "upgrade_failing", "It is tried again. Mend the cause, or upgrade to a corrected file.";
    /// A node is still at an earlier release.
    Behind = "behind", "It catches up by itself, unless it has another problem.";
    /// A node runs a pipeline that is newer than the cloud's backup.
    Orphaned = "orphaned", "Deploy it again, or `garoa remove {pipeline}`. Either deletes its state and its unsent output on this node.";
    /// A node runs a release that the cloud has lost, and cannot get back.
    Forked = "forked", "`garoa replay {pipeline}` processes what it sends. A device starts afresh once it has delivered all; empty a fog's directory then.";
    /// Batches came after their release had retired.
    LateBacklog = "late_backlog", "`garoa replay {pipeline}` processes it.";
    /// An MQTT broker, a webhook or a database cannot be used.
    BridgeFailing = "bridge_failing", "It is tried again. Check the other end, and the bridge's settings.";
    /// A sensor cannot be read.
    PollFailing = "poll_failing", "It is tried again. Check the sensor.";
    /// A node has no link to the one above, or no session with the cloud.
    LinkDown = "link_down", "Events wait in its offline buffer. Check the network, and the addresses in the node's file.";
    /// Another node takes none of an outlet's output.
    LinkStalled = "link_stalled", "Events wait in the offline buffer. Check the link, and the other node.";
    /// Senders are refused for lack of room.
    BufferFull = "buffer_full", "Mend the link, free some of the disk, or raise `buffer`. `when_full = \"drop_oldest\"` gives up the oldest instead.";
    /// A node or a member does not answer the cloud.
    Absent = "absent", "Check its power and its network.";
    /// Two nodes have one name.
    Twin = "twin", "Stop one of the two, or give it another name and an empty directory.";
    /// A member of a replicated cloud does not do its full share.
    Degraded = "degraded", "Wait until it has caught up, before you stop another member. Run one version of Garoa on all.";
    /// The broker cannot write.
    DiskFull = "disk_full", "Free 16 MiB on the node's disk.";
    /// No node runs an operator.
    NotRunning = "not_running", "Give it a host. `garoa nodes {node}` has the refusals.";
    /// Work should move, and no node takes it.
    NotMoving = "not_moving", "`garoa nodes {node}` has the refusals.";
    /// A policy's `alert` is demanded.
    Alert = "alert", "`garoa policy show {node}` prints the policy.";
    /// A policy's rule lacks the sensor or the source that it is about.
    PolicyBlind = "policy_blind", "Mend the sensor, or the name in the policy. `garoa policy show {node}` prints it.";
    /// From a node whose program gives only text.
    Other = "other", "Read the node's log.";
}
