use std::fs::{self, File};
use std::time::{Duration, Instant, UNIX_EPOCH};

use garoa_proto::Context;
use tempfile::TempDir;

use super::{Battery, Machine, Position, parse_location};

const V1_MOUNTS: &str = "\
37 36 0:33 / /cg/cpu rw - cgroup cgroup rw,cpu
38 36 0:34 / /cg/cpuacct rw - cgroup cgroup rw,cpuacct
40 36 0:36 / /cg/memory rw shared:9 - cgroup cgroup rw,memory
46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw";

fn write(root: &TempDir, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
}

fn lay_out(files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    write(&root, files);
    root
}

/// The sample after a second in which `changes` came about.
fn a_second_later(root: &TempDir, changes: &[(&str, &str)]) -> Context {
    let start = Instant::now();
    let mut machine = Machine::new(root.path(), start);
    write(root, changes);
    machine.sample(start + Duration::from_secs(1))
}

fn figures(context: Context) -> (f64, f64, u64, u64) {
    (context.cores, context.cpu, context.memory_capacity, context.memory_bytes)
}

#[test]
fn a_nested_v1_group_has_its_own_limits() {
    let root = lay_out(&[
        ("proc/self/mountinfo", V1_MOUNTS),
        ("proc/self/cgroup", "4:memory:/a/node\n2:cpuacct:/a/node\n1:cpu:/a/node\n0::/"),
        ("cg/cpu/a/cpu.cfs_quota_us", "-1"),
        ("cg/cpu/a/node/cpu.cfs_quota_us", "50000"),
        ("cg/cpu/a/node/cpu.cfs_period_us", "100000"),
        ("cg/cpuacct/a/node/cpuacct.usage", "1000000000"),
        ("cg/memory/memory.limit_in_bytes", "9223372036854771712"),
        ("cg/memory/a/node/memory.limit_in_bytes", "1000"),
        ("cg/memory/a/node/memory.usage_in_bytes", "700"),
        ("cg/memory/a/node/memory.stat", "inactive_file 1\ntotal_inactive_file 300"),
    ]);
    let context = a_second_later(&root, &[("cg/cpuacct/a/node/cpuacct.usage", "1250000000")]);
    assert_eq!(figures(context), (0.5, 0.5, 1000, 400));
}

#[test]
fn a_v1_quota_without_accounting_goes_by_its_processes() {
    let root = lay_out(&[
        ("proc/self/mountinfo", V1_MOUNTS),
        ("proc/self/cgroup", "2:cpuacct:/\n1:cpu:/node"),
        ("cg/cpuacct/cpuacct.usage", "0"),
        ("cg/cpu/node/cpu.cfs_quota_us", "50000"),
        ("cg/cpu/node/cpu.cfs_period_us", "100000"),
        ("cg/cpu/node/cgroup.procs", "7\n8"),
        ("proc/7/stat", "7 (a) b) S 1 1 1 0 -1 0 0 0 0 0 60 40 0 0 20"),
    ]);
    let changes = [
        ("proc/7/stat", "7 (a) b) S 1 1 1 0 -1 0 0 0 0 0 70 50 5 0 20"),
        ("cg/cpuacct/cpuacct.usage", "9000000000"),
    ];
    assert_eq!(a_second_later(&root, &changes).cpu, 0.5);
}

#[test]
fn the_tightest_v2_limit_counts_in_a_partly_mounted_hierarchy() {
    let root = lay_out(&[
        ("proc/self/mountinfo", "30 1 0:26 /pods /cg rw - cgroup2 cgroup2 rw,nsdelegate"),
        ("proc/self/cgroup", "0::/pods/pod/node"),
        ("cg/pod/cpu.max", "25000 100000"),
        ("cg/pod/cpu.stat", "usage_usec 0\nuser_usec 0"),
        ("cg/pod/memory.max", "2000"),
        ("cg/pod/memory.current", "900"),
        ("cg/pod/memory.stat", "active_file 5\ninactive_file 100"),
        ("cg/pod/node/cpu.max", "max 100000"),
        ("cg/pod/node/memory.max", "5000"),
        ("cg/pod/node/memory.current", "10"),
    ]);
    assert_eq!(
        figures(a_second_later(&root, &[("cg/pod/cpu.stat", "usage_usec 187500")])),
        (0.25, 0.75, 2000, 800)
    );
}

#[test]
fn with_no_limits_or_nonsense_it_is_the_whole_machine() {
    let nonsense = [
        ("proc/self/mountinfo", "1 1 0:1 / /cg rw - cgroup2 c rw\n - \n"),
        ("proc/self/cgroup", "0::/\n?"),
        ("cg/cpu.max", "1 0"),
    ];
    for root in [lay_out(&[]), lay_out(&nonsense)] {
        let (cores, cpu, capacity, used) = figures(a_second_later(&root, &[]));
        assert_eq!(cores, f64::from(rustix::thread::sched_getaffinity(None).unwrap().count()));
        assert!((0.0..=1.0).contains(&cpu) && (1..capacity).contains(&used), "{cpu} {used} {capacity}");
    }
}

#[test]
fn the_battery_is_the_machines_own_or_a_named_file() {
    let root = lay_out(&[
        ("sys/class/power_supply/AC/type", "Mains"),
        ("sys/class/power_supply/BAT0/type", "Battery"),
        ("sys/class/power_supply/BAT0/capacity", "80"),
        ("sys/class/power_supply/mouse/type", "Battery"),
        ("sys/class/power_supply/mouse/scope", "Device"),
        ("sys/class/power_supply/mouse/capacity", "5"),
    ]);
    assert_eq!(Battery::new(root.path(), None).sample(), Some(0.8));
    assert_eq!(Battery::new(lay_out(&[]).path(), None).sample(), None);

    let mut battery = Battery::new(root.path(), Some(root.path().join("charge")));
    assert_eq!(battery.sample(), None);
    for (text, expected) in
        [("15", Some(0.15)), ("150", None), ("NaN", None), ("", None), ("50 %\r", Some(0.5))]
    {
        write(&root, &[("charge", text)]);
        assert_eq!(battery.sample(), expected, "{text}");
    }
}

#[test]
fn speed_follows_from_the_times_of_the_fixes() {
    let root = lay_out(&[]);
    let mut position = Position::new(None, Some(root.path().join("gps")));
    let at = |second| UNIX_EPOCH + Duration::from_secs(second);
    // A thousandth of a degree of latitude is 111 m.
    for (text, written, now, is_located, expected) in [
        ("0,0", 100, 100, true, None),
        ("0.001, 0", 110, 110, true, Some(11.0)),
        ("0.001, 0", 110, 111, true, Some(11.0)),
        ("no fix", 112, 112, false, None),
        ("91,0", 113, 113, false, None),
        ("0.001,0", 114, 114, true, Some(0.0)),
        ("0.001,0", 114, 200, true, None),
        ("5,5", 50, 50, true, None),
    ] {
        write(&root, &[("gps", text)]);
        File::open(root.path().join("gps")).unwrap().set_modified(at(written)).unwrap();
        let (location, speed) = position.sample(at(now));
        assert_eq!((location.is_some(), speed.map(f64::round)), (is_located, expected), "{text} at {now}");
    }
    let place = parse_location("-23.55,-46.63").ok();
    assert_eq!(Position::new(place, None).sample(at(0)), (place, Some(0.0)));
}
