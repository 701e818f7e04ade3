use crate::*;

const WARD: &str = r#"name = "ward"

[source.vitals]
schema = "patient string, temp double, hr int"

[operator.valid]
from = ["vitals"]
epl = "select * from vitals where temp > 80"

[operator.fever]
from = ["valid"]
key = "patient"
epl = "select patient, avg(temp) as temp from valid#length(3) having avg(temp) > 100.4"

[sink.alerts]
from = ["fever"]
"#;

fn file(text: &str) -> PipelineText {
    PipelineText { file_name: "ward.toml".into(), text: text.into(), ..PipelineText::default() }
}

fn edit(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "no `{old}` to edit");
    text.replacen(old, new, 1)
}

/// Deploys the first text, and upgrades to each of the others.
fn through(texts: &[&str]) -> Result<Plan, Refusal> {
    let (last, earlier) = texts.split_last().unwrap();
    let running = if earlier.is_empty() { None } else { Some(through(earlier)?.release) };
    plan(&file(last), running.as_ref(), Terms::default())
}

fn versions(plan: &Plan) -> String {
    let own = plan.release.operators.iter().filter(|operator| operator.name != DEAD_LETTERS);
    own.map(|operator| format!("{}@{}", operator.name, operator.version)).collect::<Vec<_>>().join(" ")
}

#[test]
fn mistakes_are_refused_with_their_line_and_cause() {
    let mistakes = [
        (r#""ward""#, "ward", ":1:", "string"),
        (r#""ward""#, r#""a.b""#, ":1:8", "cannot be a name"),
        (
            r#""ward""#,
            "'ward'\npaths = 'off'\nsource.s = { schema = 'v int', on = 'fog' }",
            ":3:",
            "need paths",
        ),
        ("schema", "shema", ":4:1", "unknown field `shema`"),
        ("hr int\"", "hr int\"\nwatch = \"problems\"", ":4:", "has its own fields"),
        ("hr int\"", "hr int\"\nwatch = \"problem\"", ":5:", "expected `problems`"),
        ("schema", "#", ":3:", "`vitals` has no `schema`"),
        ("hr int", "hr intt", ":4:43", "intt"),
        ("hr int\"", "hr int\"\nsender = \"temp\"", ":5:", "a sender is a string"),
        ("hr int\"", "hr int\"\nlateness = \"5s\"", ":5:", "their own time"),
        ("hr int\"", "hr int\"\nretain = { age = \"7\" }", ":5:", "not a duration"),
        ("hr int\"", "hr int\"\nretain = { size = \"1 heap\" }", ":5:", "not a size"),
        (r#"["vitals"]"#, r#"["vital"]"#, ":7:9", "did you mean `vitals`?"),
        (r#"["vitals"]"#, r#"["alerts"]"#, ":7:9", "is a sink"),
        (r#"["vitals"]"#, "[]", ":7:8", "reads from nothing"),
        (r#"["vitals"]"#, r#"["vitals", "fever"]"#, ":11:", "cycle: fever → valid → fever"),
        ("temp > 80", "tmp > 80", ":8:35", "did you mean `temp`?"),
        ("temp > 80", "patient > 80", ":8:", "string"),
        (
            r#"epl = "select * from vitals where temp > 80""#,
            r#"file = "gone.epl""#,
            ":8:",
            "cannot find the file `gone.epl`",
        ),
        (r#"epl = "select * from vitals where temp > 80""#, "", ":7:", "needs a rule"),
        ("select * from vitals where temp > 80", "create schema A(x int)", ":8:", "needs a `select`"),
        (r#"key = "patient""#, r#"key = "patent""#, ":12:7", "did you mean `patient`?"),
        (r#"key = "patient""#, "partitions = 2", ":12:", "need a key"),
        (r#"key = "patient""#, "partitions = 0", ":12:", "from 1 to 64"),
        (r#"key = "patient""#, r#"depends_on = ["alerts"]"#, ":12:", "not upstream"),
        ("sink.alerts", "sink.fever", ":15:", "used twice"),
    ];
    for (good, bad, place, cause) in mistakes {
        let refusal = through(&[&edit(WARD, good, bad)]).unwrap_err().to_string();
        assert!(
            refusal.contains(&format!("ward.toml{place}")) && refusal.contains(cause),
            "{bad}:\n{refusal}"
        );
    }
}

#[test]
fn a_rule_is_pointed_at_however_its_string_is_written() {
    let spellings = [
        ("'''\nselect *\n  from vitals where oops > 1'''", ":10:21"),
        ("\"\"\"\r\nselect *\r\n  from vitals where oops > 1\"\"\"", ":10:21"),
        ("\"\"\"select * \\\n    from vitals where oops > 1\"\"\"", ":9:23"),
        (r#""select \"\u00e9é\" as a,\noops from vitals""#, ":8:34"),
    ];
    for (string, place) in spellings {
        let refusal = through(&[&edit(WARD, r#""select * from vitals where temp > 80""#, string)])
            .unwrap_err()
            .to_string();
        assert!(refusal.contains(&format!("ward.toml{place}")), "{refusal}");
    }
    let mut text = file(&edit(WARD, r#"epl = "select * from vitals where temp > 80""#, "file = 'valid.epl'"));
    text.files.insert("valid.epl".into(), "select *\nfrom vitals where oops".into());
    assert!(plan(&text, None, Terms::default()).unwrap_err().to_string().contains("valid.epl:2:19"));
}

#[test]
fn no_damage_to_a_file_makes_the_planner_panic() {
    let mut rng = fastrand::Rng::with_seed(3);
    let running = through(&[WARD]).unwrap().release;
    let mut refused = 0;
    for _ in 0..1500 {
        let mut chars: Vec<char> = WARD.chars().collect();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..chars.len());
            chars.splice(
                at..(at + rng.usize(..3)).min(chars.len()),
                rng.choice("\"'\\\n\r[]{}=.#é0 a".chars().collect::<Vec<_>>()),
            );
        }
        refused +=
            usize::from(plan(&file(&String::from_iter(chars)), Some(&running), Terms::default()).is_err());
    }
    assert!((1000..1500).contains(&refused), "{refused}");
}

#[test]
fn only_what_changed_gets_a_new_version() {
    let stricter = edit(WARD, "> 80", "> 90");
    let plan = through(&[WARD, &stricter]).unwrap();
    assert_eq!(versions(&plan), "vitals@1 valid@2 fever@1 alerts@1");
    assert_eq!(plan.release.changes[2].note, "state is kept, and now fed by a new valid");
    assert_eq!(versions(&through(&[WARD, &stricter, WARD]).unwrap()), "vitals@1 valid@3 fever@1 alerts@1");
    assert!(through(&[WARD, &edit(WARD, "select * from", "SELECT * /* all */ FROM")]).unwrap().unchanged);
}

#[test]
fn state_is_kept_unless_a_field_that_it_reads_no_longer_fits() {
    let unread =
        edit(WARD, "patient string, temp double, hr int", "hr long, temp double, patient string, bed int");
    assert_eq!(versions(&through(&[WARD, &unread]).unwrap()), "vitals@2 valid@1 fever@1 alerts@1");
    let whole = edit(WARD, "temp double", "temp int");
    assert_eq!(versions(&through(&[&whole, WARD]).unwrap()), "vitals@2 valid@1 fever@2 alerts@1");
    let refusal = through(&[WARD, &whole]).unwrap_err().to_string();
    assert!(
        refusal.contains("`fever` holds state") && refusal.contains("`temp` changes from double to int"),
        "{refusal}"
    );
}

#[test]
fn a_plan_shows_the_edit_and_what_becomes_of_each_piece_of_state() {
    let plan = through(&[
        WARD,
        &edit(WARD, "avg(temp) as temp from valid#length(3)", "max(hr) from valid#length(5)"),
    ]);
    let change = &plan.unwrap().release.changes[2];
    assert_eq!(change.note, "its rule changed; state is converted");
    assert_eq!(
        change.details,
        [
            "- select patient, avg(temp) as temp from valid#length(3) having avg(temp) > 100.4",
            "+ select patient, max(hr) from valid#length(5) having avg(temp) > 100.4",
            "converted: the window valid#length(5) (it was valid#length(3))",
            "converted: the aggregate max(hr) (it is computed from the retained events)",
            "converted: the aggregate avg(temp) (it is computed from the retained events)",
        ]
    );
}

#[test]
fn a_transform_applies_once_and_a_rollback_undoes_it() {
    let (forwards, back) = ("temp = (temp - 32) / 1.8", "temp = temp * 1.8 + 32");
    let celsius = edit(WARD, "key =", &format!("transform = '{forwards}'\nadapter = '{back}'\nkey ="));
    let transform = |plan: &Plan| plan.release.operators[2].rule().unwrap().assignments.transform.clone();
    let plans = [&[WARD][..], &[WARD, &celsius], &[WARD, &celsius, &edit(&celsius, "100.4", "38")]]
        .map(|texts| through(texts).unwrap());
    assert_eq!(plans.each_ref().map(transform), [None, Some(forwards.into()), None]);
    assert!(through(&[WARD, &celsius, &celsius]).unwrap().unchanged);
    let undone = plan_rollback(&plans[0].release, [&plans[1].release], Terms::default()).unwrap();
    assert_eq!(transform(&undone), Some(back.into()));

    let refusal = through(&[WARD, &edit(&celsius, "(temp - 32)", "(tmp - 32)")]).unwrap_err().to_string();
    assert!(refusal.contains("ward.toml:12:22") && refusal.contains("did you mean `temp`?"), "{refusal}");
}

#[test]
fn a_rollback_undoes_the_one_transform_since_and_resets_after_more() {
    let with = |lines: &str, limit| edit(&edit(WARD, "key =", &format!("{lines}\nkey =")), "100.4", limit);
    let (halved, moved) = (
        "transform = 'temp = temp / 2'\nadapter = 'temp = temp * 2'",
        "transform = 'temp = temp + 1'\nadapter = 'temp = temp - 1'",
    );
    let back = |texts: &[&str]| {
        let (first, last) =
            (through(&[WARD]).unwrap().release, through(&[&[WARD], texts].concat()).unwrap().release);
        let release = plan_rollback(&first, [&last], Terms::default()).unwrap().release;
        let undoes = release.operators[2].rule().unwrap().assignments.transform.clone();
        undoes.unwrap_or_else(|| release.changes[2].details.last().unwrap().clone())
    };
    assert_eq!(back(&[&with(halved, "1"), &with(halved, "2")]), "temp = temp * 2");
    assert_eq!(back(&[&with(halved, "1"), &with("", "2")]), "temp = temp * 2");
    assert!(back(&[&with(halved, "1"), &with(moved, "2")]).contains("more than once"));
    assert!(back(&[&with("transform = 'temp = 0'", "1")]).contains("no adapter"));
    assert!(back(&[&with("state = 'reset'", "1")]).contains("reset since"));

    assert!(
        through(&[WARD, &with(halved, "1"), &with(moved, "2")]).unwrap().warnings[0].contains("on top of")
    );
    let appended = with("transform = 'temp = temp / 2, hr = hr * 2'", "2");
    assert!(
        through(&[WARD, &with(halved, "1"), &appended]).unwrap_err().to_string().contains("applied again")
    );
}

#[test]
fn edits_that_would_lose_state_in_silence_are_refused_or_warned_of() {
    let by_rate = edit(WARD, r#"key = "patient""#, "key = 'hr'");
    let moved = "insert into m select * from valid; select patient, avg(temp) as temp from m#";
    let refused = [
        (edit(&by_rate, "hr int", "hr double"), "`hr` changes from int to double"),
        (edit(&by_rate, "key =", "transform = 'hr = hr + 1'\nkey ="), "`hr` is transformed"),
        (edit(&by_rate, "select patient, avg(temp) as temp from valid#", moved), "m#length(3)"),
    ];
    for (text, cause) in refused {
        let refusal = through(&[&by_rate, &text]).unwrap_err().to_string();
        assert!(refusal.contains("holds state") && refusal.contains(cause), "{refusal}");
    }
    assert!(through(&[&by_rate, &edit(&by_rate, "hr int", "hr long")]).is_ok());
    let renamed = through(&[WARD, &WARD.replace("temp", "heat")]).unwrap();
    assert!(renamed.warnings[0].contains("`temp` is gone, and the new `heat` is null"));
}

#[test]
fn a_dependency_that_has_come_and_gone_keeps_no_fix_from_an_old_device() {
    let layered = edit(WARD, "temp > 80\"", "temp > 80\"\non = 'device'");
    let with = |names: &str| {
        format!("paths = 'dynamic'\n{}", edit(&layered, "key =", &format!("depends_on = [{names}]\nkey =")))
    };
    let texts = [with(""), with("'valid'"), with("")];
    let reaches_first = |count: usize| {
        let release = through(&Vec::from_iter(texts[..count].iter().map(String::as_str))).unwrap().release;
        release.held_by(Layer::Device, &through(&[&texts[0]]).unwrap().release).is_empty()
    };
    assert_eq!([2, 3].map(reaches_first), [false, true]);
}

#[test]
fn state_that_several_nodes_feed_needs_a_way_back() {
    let shared =
        edit(&edit(WARD, r#"key = "patient""#, "# here"), "temp > 80\"", "temp > 80\"\non = 'device'");
    let one_way = edit(&shared, "# here", "transform = 'temp = temp / 2'");
    let refusal = through(&[&shared, &one_way]).unwrap_err().to_string();
    assert!(refusal.contains("give it an `adapter`"), "{refusal}");
    let keyed = |text: &str| edit(text, "from = [\"valid\"]", "from = ['valid']\nkey = 'patient'");
    assert!(through(&[&keyed(&shared), &keyed(&one_way)]).unwrap().warnings[0].contains("is set aside"));
}

#[test]
fn at_most_ten_releases_are_live() {
    let mut live = vec![through(&[WARD]).unwrap().release];
    let refusal = loop {
        match plan(&file(&edit(WARD, "> 80", &format!("> {}", live.len()))), &live, Terms::default()) {
            Ok(next) => live.push(next.release),
            Err(refusal) => break refusal.to_string(),
        }
    };
    assert!(live.len() == 10 && refusal.contains("10 releases are live"), "{refusal}");
}

#[test]
fn a_reset_happens_once_and_only_on_request() {
    let longer = edit(WARD, "length(3)", "length_batch(5)");
    assert!(through(&[WARD, &longer]).unwrap_err().to_string().contains(r#"add `state = "reset"`"#));

    let with_reset = |text: &str| edit(text, "key =", "state = 'reset'\nkey =");
    let (reset, then_stricter) = (with_reset(&longer), edit(&with_reset(&longer), "> 80", "> 90"));
    assert_eq!(
        versions(&through(&[WARD, &reset, &then_stricter]).unwrap()),
        "vitals@1 valid@2 fever@2 alerts@1"
    );
    let note = |text: &str| through(&[WARD, &reset, text]).unwrap().release.changes.remove(2).note;
    assert_eq!(note(&edit(&reset, "100.4", "101")), "its rule changed; state is kept");
    assert_eq!(note(&with_reset(WARD)), "its rule changed; state is reset");
    assert_eq!(versions(&through(&[WARD, &with_reset(WARD)]).unwrap()), "vitals@1 valid@1 fever@2 alerts@1");

    let back = plan_rollback(
        &through(&[WARD]).unwrap().release,
        [&through(&[WARD, &reset]).unwrap().release],
        Terms::default(),
    )
    .unwrap();
    assert_eq!(
        (back.release.number, back.release.changes[2].note.as_str()),
        (ReleaseNo(3), "its rule changed; state is reset")
    );
}

#[test]
fn operators_may_swap_places_unless_the_live_graph_would_be_cyclic() {
    let line = |names: &[&str]| {
        let stage = |pair: &[&str]| {
            format!("[operator.{1}]\nfrom = ['{0}']\nepl = 'select * from {0}'\n", pair[0], pair[1])
        };
        format!(
            "name = 'p'\n[source.s]\nschema = 'v int'\n{}",
            names.windows(2).map(stage).collect::<String>()
        )
    };
    assert_eq!(
        versions(&through(&[&line(&["s", "a", "b"]), &line(&["s", "b", "a"])]).unwrap()),
        "s@1 b@2 a@2"
    );
    let refusal =
        through(&[&line(&["s", "p", "x", "q", "y"]), &line(&["s", "q", "y", "p", "x"])]).unwrap_err();
    assert!(refusal.to_string().contains("would form a cycle"), "{refusal}");
}

#[test]
fn a_route_names_the_version_that_receives() {
    let release = through(&[WARD, &edit(WARD, "> 80", "> 90")]).unwrap().release;
    let routes = release.routes_into(release.operator("valid").unwrap());
    let route = Route {
        from: "garoa.ward.op.vitals.v1.r2.valid.*.*".into(),
        to: "garoa.ward.op.valid.v2.$1.$2".into(),
    };
    assert_eq!(routes, [route]);
}

#[test]
fn each_live_edge_leads_to_one_log_and_an_upgrade_changes_only_the_logs_that_it_replaces() {
    let takes = |pattern: &String, subject: &str| {
        pattern.split('.').zip(subject.split('.')).all(|(own, token)| own == "*" || own == token)
    };
    for seed in 0..100 {
        let (mut rng, mut limit) = (fastrand::Rng::with_seed(seed), 80);
        let (mut live, mut logs) =
            (Vec::<Release>::new(), std::collections::BTreeMap::<_, Vec<String>>::new());
        for _ in 0..12 {
            limit += rng.u32(..2);
            let text = edit(WARD, "> 80", &format!("> {limit}"));
            live.push(plan(&file(&text), &live, Terms::default()).unwrap().release);
            for reader in lineages(&live) {
                let (routes, subjects) =
                    (Routes::new(CLOUD.into(), &live, reader, 0), logs.entry(reader.id()).or_default());
                if !routes.are_met_by(subjects) {
                    assert!(subjects.is_empty() || reader.name == "valid", "{seed}: {}", reader.id());
                    *subjects = routes.subjects();
                }
            }
            for (release, reader) in live.iter().flat_map(|it| it.operators.iter().map(move |one| (it, one)))
            {
                for producer in reader.from.iter().filter_map(|name| release.operator(name)) {
                    let subject = format!("{}.0.data", subject::edge(release, producer, &reader.name));
                    let takers = logs.iter().filter(|(_, all)| all.iter().any(|it| takes(it, &subject)));
                    assert_eq!(Vec::from_iter(takers.map(|it| it.0)), [&reader.id()], "{seed}: {subject}");
                }
            }
            // It is abandoned, or some before it retire.
            match rng.u8(..4) {
                0 if live.len() > 1 => drop(live.pop()),
                _ => drop(live.drain(..rng.usize(live.len() / 5..live.len()))),
            }
            logs.retain(|id, _| lineages(&live).iter().any(|it| it.id() == *id));
        }
    }
}

#[test]
fn senders_that_share_a_clock_without_lateness_get_a_warning() {
    let timed = edit(WARD, "hr int\"", "hr int, ts long\"\ntime = 'ts'");
    assert_eq!(through(&[&timed]).unwrap().warnings, [""; 0]);
    let shared = edit(&timed, "key = \"patient\"", "");
    assert!(through(&[&shared]).unwrap().warnings.iter().any(|warning| warning.contains("share a clock")));
}

#[test]
fn the_sender_or_else_the_first_branch_decides_whose_clock_an_event_is_on() {
    let timed = edit(WARD, "hr int\"", "hr int, ts long\"\ntime = 'ts'");
    let branch = "[operator.all]\nfrom = ['vitals']\nkey = 'hr'\nepl = 'select * from vitals'\n[sink.x]\nfrom = ['all']";
    let clock = |text: &str| {
        let plan = through(&[&format!("{text}{branch}")]).unwrap();
        (plan.release.operators[0].source().unwrap().clock_key.clone().unwrap(), plan.warnings.len())
    };
    assert_eq!(clock(&timed), ("patient".into(), 1));
    assert_eq!(clock(&edit(&timed, "time =", "sender = 'hr'\ntime =")), ("hr".into(), 0));
}

#[test]
fn a_rollback_has_room_where_an_upgrade_has_none() {
    let text = |limit: u32| file(&edit(WARD, "> 80", &format!("> {limit}")));
    let mut live = Vec::new();
    for limit in 0..MAX_LIVE {
        live.push(plan(&text(limit), &live, Terms::default()).unwrap().release);
    }
    assert!(
        plan(&text(99), &live, Terms::default()).unwrap_err().to_string().contains("10 releases are live")
    );
    live.push(plan_rollback(&live[8], &live, Terms::default()).unwrap().release);
    assert!(plan_rollback(&live[9], &live, Terms::default()).is_err());
}

#[test]
fn any_text_is_one_token_and_comes_back() {
    for text in [None, Some(""), Some("_"), Some("~"), Some("a.b *>\r\n"), Some("%41"), Some("é")] {
        let token = subject::token(text);
        assert!(
            !token.is_empty() && token.chars().all(|c| c.is_ascii_alphanumeric() || "%_~-".contains(c)),
            "{token}"
        );
        assert_eq!(subject::text(&token).as_deref(), text);
    }
}

#[test]
fn mistakes_in_bridges_are_refused_with_their_line_and_no_secret_is_shown() {
    let source = |keys: &str| edit(WARD, "hr int\"", &format!("hr int\"\nmqtt = {{ {keys} }}"));
    let sink = |table: &str, keys: &str| format!("{WARD}{table} = {{ {keys} }}");
    let broker = |keys: &str| source(&format!("url = 'mqtt://h', topic = 't', {keys}"));
    let hook = |keys: &str| sink("webhook", &format!("url = 'http://h', {keys}"));
    for (text, line, cause) in [
        (source("url = 'h:1883', topic = 't'"), 5, "mqtt://HOST"),
        (source("url = 'mqtt://h/t', topic = 't'"), 5, "only a host and a port"),
        (source("url = 'mqtt://me:hunter2@h', topic = 't'"), 5, "no user name or password"),
        (source("url = 'mqtt://me:hunter2@h', topic = 't', colour = 1"), 5, "colour"),
        (source("url = 'mqtt://me:hunter2/x@h', topic = 't'"), 5, "no user name or password"),
        (source("url = 'mqtt://h', topic = 'a/#/b'"), 5, "whole level"),
        (source("url = 'mqtt://h', topic = 'bed{sender}'"), 5, "whole level"),
        (source("url = 'mqtt://h', topic = 'a/{key}'"), 5, "no `{key}`"),
        (source("url = 'mqtt://h', topic = ''"), 5, "from 1 to 1024"),
        (broker("qos = 3"), 5, "from 0 to 2"),
        (broker("version = 4"), 5, "3.1.1"),
        (broker("client_id = ''"), 5, "from 1 to 1024"),
        (broker("password_env = 'GAROA_SECRET_A'"), 5, "needs a `username`"),
        (broker("username = 'me', password_env = 'hunter2'"), 5, "GAROA_SECRET_"),
        (broker("ca_file = '/ca.pem'"), 5, "mqtts://"),
        (sink("mqtt", "url = 'mqtt://h', topic = 'a/+'"), 17, "no wildcard"),
        (sink("webhook", "url = 'https://me:hunter2@h/'"), 17, "no user name or password"),
        (sink("webhook", "url = 'ftp://h/'"), 17, "http://HOST"),
        (hook("secret_env = 'HOME'"), 17, "GAROA_SECRET_"),
        (sink("webhook", "url = 'https://me:hunter2@h/', secret_env = 'HOME'"), 17, "GAROA_SECRET_"),
        (hook("attempts = 0"), 17, "from 1 to"),
        (hook("timeout = '0s'"), 17, "from 1ms to 1h"),
    ] {
        let refusal = through(&[&text]).unwrap_err().to_string();
        assert!(refusal.contains(&format!("ward.toml:{line}:")) && refusal.contains(cause), "{refusal}");
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn editing_a_bridge_makes_a_release_and_no_version() {
    let hooked = format!("{WARD}webhook = {{ url = 'https://example.org/token' }}");
    let plan = through(&[&hooked, &edit(&hooked, "token'", "token', attempts = 2")]).unwrap();
    assert!(!plan.unchanged);
    assert_eq!(versions(&plan), "vitals@1 valid@1 fever@1 alerts@1");
    assert_eq!(plan.release.changes.last().unwrap().details, ["~ webhook at https://example.org"]);
    assert!(through(&[&hooked, &hooked]).unwrap().unchanged);
}

#[test]
fn old_releases_are_needed_for_versions_keys_and_removed_sinks() {
    let with_pager = format!("{WARD}[sink.pager]\nfrom = ['fever']");
    let above = |text: &str, temp: &str| edit(text, "> 80", temp);
    let texts = [
        WARD.to_owned(),
        with_pager.clone(),
        above(&with_pager, "> 81"),
        above(WARD, "> 82"),
        above(WARD, "> 83"),
        edit(&above(WARD, "> 83"), "100.4", "100.5"),
        edit(&above(WARD, "> 83"), "100.4", "100.6"),
    ];
    let texts = texts.each_ref().map(String::as_str);
    let stored = Vec::from_iter((1..=7).map(|count| through(&texts[..count]).unwrap().release));
    let needed = |layer, named: &[u32]| {
        Vec::from_iter(
            needed(&stored, layer, ReleaseNo(7), &named.iter().copied().map(ReleaseNo).collect())
                .iter()
                .map(|it| it.0),
        )
    };
    // The source is from 1, the pager was last in 3, and `valid` is from 5.
    assert_eq!(needed(Layer::Cloud, &[]), [1, 3, 5, 7]);
    assert_eq!(needed(Layer::Cloud, &[6]), [1, 3, 5, 6, 7]);
    assert_eq!(needed(Layer::Device, &[]), [7]);
}

#[test]
fn a_node_that_catches_up_frees_no_release_until_later_ones_have_drained() {
    let (behind, at) =
        (Pruning { in_use: ReleaseNo(15), newest: ReleaseNo(100) }, |it| Pruning { in_use: it, newest: it });
    assert_eq!(at(ReleaseNo(109)).floor_since(behind, Layer::Cloud), None);
    assert_eq!(at(ReleaseNo(110)).floor_since(behind, Layer::Cloud), Some(ReleaseNo(15)));
    assert_eq!(
        [Layer::Cloud, Layer::Fog].map(|it| at(ReleaseNo(120)).floor_since(at(ReleaseNo(110)), it)),
        [71, 110].map(|it| Some(ReleaseNo(it)))
    );
}

#[test]
fn a_rule_that_starts_without_earlier_broadcasts_gets_a_warning() {
    let limited =
        edit(WARD, "key = ", "broadcast = [\"limits\"]\nkey = ") + "[source.limits]\nschema = \"most int\"\n";
    let reset = edit(&limited, "key = ", "state = \"reset\"\nkey = ");
    let warns = |texts: &[&str]| through(texts).unwrap().warnings.concat().contains("has broadcast so far");
    assert!(warns(&[&limited, &reset]));
    assert!(!warns(&[&limited]) && !warns(&[&limited, &edit(&limited, "100.4", "101")]));
}

#[test]
fn mistakes_in_tables_are_refused_with_their_cause() {
    let text = "name = 'p'\nsource.s.schema = 'id int'\nsink.out.from = ['o']\n\
                table.t = { schema = 'id int, v double', key = 'id', file = 't.csv' }\n\
                operator.o = { from = ['s'], epl = 'select v from s, t where s.id = t.id' }";
    let planned = |text: &str, file: &'static str| {
        let modules = [("t.csv".into(), garoa_logic::ModuleFile::new(file.into()))].into();
        plan(&PipelineText { text: text.into(), modules, ..PipelineText::default() }, [], Terms::default())
    };
    assert!(planned(text, "id,v\n1,2").unwrap().warnings.is_empty());
    assert!(planned(text, "id,w\n1,2").unwrap().warnings[0].contains("has a value for `v`"));
    for (text, file, cause) in [
        (text.into(), "id,v\n1,2\n2,high", "line 3"),
        (text.into(), "id,v\n,2", "line 2: its key, `id`, is missing"),
        (text.replace("t.csv", "u.csv"), "", "no such file"),
        (text.replace("key = 'id'", "key = ['id', 'w']"), "", "no field `w`"),
        (text.replace("key = 'id'", "key = []"), "", "a key is a field"),
        (text.replace("['o']", "['o', 't']"), "", "only rules in EPL read"),
        (text.replace("['s']", "['t']"), "", "a table sets nothing off"),
    ] {
        let refusal = planned(&text, file).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn what_a_receiver_would_get_wrong_is_said_by_the_plan() {
    let text =
        "name = 'p'\nsource.s.schema = 'temp int'\nsink.out = { from = ['s'], sql.url = 'sqlite:///a.db' }";
    let warnings = |new: &str| through(&[text, new]).unwrap().warnings.concat();
    assert!(warnings(&edit(text, "int", "double")).contains("from int to double, and its column does not"));
    assert_eq!(warnings(&edit(text, "int", "long")), "");
    assert!(
        warnings(&edit(text, "sql.url = 'sqlite:///a.db'", "webhook.url = 'https://a.example/{temp}'"))
            .contains("`{temp}` is sent as it is")
    );
    assert!(
        through(&[&edit(text, "int", "int, Temp int")])
            .is_err_and(|it| it.to_string().contains("one column"))
    );
}
