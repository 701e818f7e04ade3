//! What is accepted, what is refused, and what the refusal says.

use garoa_policy::{MAX_TEXT_BYTES, Policies};
use serde_json::json;

use crate::{advise, parse};

const FILE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<policies type="DNF">
  <policy type="simple" name="max_cep_response_time" value="200ms" action="throttle" repetitions="2"/>
  <policy type="composed" action="offloading">
    <rule name="max_cpu" value="80%" order="1"/>
    <rule name="max_memory" value="512MB" order="2"/>
  </policy>
</policies>
"#;

fn refusal(text: &str) -> String {
    Policies::parse("p.xml", text).expect_err(text).to_string()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_typed() {
    let expected = "DNF: a policy needs all of its rules, and acts alone. By priority:\n\
        1. offloading when CPU use is over 80% and then memory use is over 512MB (line 4)\n\
        2. throttle when the mean response time is over 200ms, for 2 samples in a row (line 3)";
    let changes = [
        ("<?xml", "\u{feff}<?xml"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", "<!-- <policy> & é -->\n"),
        ("\"", "'"),
        ("=", " = "),
        ("80%", " 80 % "),
        ("80%", "80\u{a0}&#37;"),
        ("80%", ".8"),
        ("200ms", "0.2 seconds"),
        ("512MB", "0.512 gb"),
        ("UTF-8", "ISO-8859-1"),
        ("</policy>", "</Policy >"),
        (r#" type="simple""#, ""),
        (r#"type="DNF""#, r#"xmlns="urn:policies""#),
        ("?>", r#"?><!DOCTYPE policies SYSTEM "policies.dtd">"#),
    ];
    for text in changes.map(|(from, to)| FILE.replace(from, to)).into_iter().chain([FILE.to_uppercase()]) {
        let policies = Policies::parse("p.xml", &text).unwrap_or_else(|refusal| panic!("{refusal}"));
        assert_eq!((policies.to_string().as_str(), policies.warnings()), (expected, &[][..]), "{text}");
    }
}

#[test]
fn a_mistake_is_refused_with_its_line_and_a_way_out() {
    for (from, to, line, words) in [
        ("max_cpu", "max_cpus", 5, "did you mean `max_cpu`?"),
        ("max_cpu", "temperature", 5, "`min_battery`"),
        ("offloading", "ofloading", 4, "did you mean `offloading`?"),
        ("repetitions", "repetition", 3, "did you mean `repetitions`?"),
        ("<rule name=\"max_cpu", "<rul name=\"max_cpu", 5, "did you mean `rule`?"),
        ("DNF", "XOR", 2, "`DNF`, `CNF`"),
        ("policies", "rules", 2, "must be <policies>"),
        ("80%", "150%", 5, "cannot be over 100%"),
        ("80%", "80", 5, "did you mean `80%`?"),
        ("80%", "0,8", 5, "decimals with a point"),
        ("80%", "5s", 5, "is not a share"),
        ("80%", "NaN", 5, "is not a share"),
        ("80%", "", 5, "is not a share"),
        ("512MB", "5s", 6, "is not a share or a size"),
        ("200ms", "-1s", 3, "cannot be negative"),
        ("200ms", "2MB", 3, "is not a time"),
        ("repetitions=\"2", "repetitions=\"0", 3, "from 1 to"),
        ("order=\"2", "order=\"1", 6, "two rules have order 1"),
        ("order=\"1\"", "statistic=\"max\"", 5, "max_cpu has no attribute `statistic`"),
        ("order=\"1\"", "Value=\"1%\"", 5, "given twice"),
        (" action=\"offloading\"", "", 4, "has no `action`"),
        (" value=\"80%\"", "", 5, "has no `value`"),
        ("composed", "simple", 5, "type=\"composed\""),
        ("simple", "composed", 3, "needs rules"),
        ("max_cpu\" value=\"80%", "inside_region\" value=\"paris", 5, "not a geohash"),
        ("max_cpu\" value=\"80%", "node_layer\" value=\"edge", 5, "`device`, `fog`, `cloud`"),
        ("\"80%\"", "“80%”", 5, "straight quotes"),
        ("order=\"2\"/>", "order=\"2\">", 6, "<rule> is not closed"),
        ("</policies>", "", 2, "not closed before the end of the file"),
        ("</policies>", "</policies><policies/>", 8, "after the end"),
        ("</policies>", "<!-- </policies>", 8, "not well-formed"),
        ("</policy>", "80%</policy>", 7, "text has no meaning"),
        ("80%", "&limit;", 5, "entities are not expanded"),
        ("?>", "?><!DOCTYPE p [<!ENTITY limit \"80%\">]>", 1, "may not declare entities"),
        ("</policy>", "<a><a><a><a><a><a><a>", 7, "nested more than 8 deep"),
        (FILE, "", 1, "no <policies>"),
    ] {
        let refusal = refusal(&FILE.replace(from, to));
        assert!(refusal.contains(&format!("p.xml:{line}:")) && refusal.contains(words), "{to}: {refusal}");
    }
    assert!(refusal(&" ".repeat(MAX_TEXT_BYTES + 1)).contains("limit of 64 KiB"));
}

#[test]
fn several_mistakes_are_shown_at_once() {
    let text = "<policies>\n<policy action='stp' name='max_cpu' value='2%'/>\n<policy action='stop' name='max_cpu' value='150%'/>\n</policies>";
    let expected = "\
error: `stp` is not an action
 --> p.xml:2:17
2 | <policy action='stp' name='max_cpu' value='2%'/>
  |                 ^^^ did you mean `stop`?

error: a share cannot be over 100%
 --> p.xml:3:45
3 | <policy action='stop' name='max_cpu' value='150%'/>
  |                                             ^^^^ 100% is all that the node may use";
    assert_eq!(refusal(text), expected);
}

#[test]
fn doubtful_values_are_warned_of() {
    for (rule, value, words) in [
        ("max_round_trip_time", "5", "read as seconds"),
        ("max_speed", "50", "metres a second"),
        ("max_cpu", "1", "never violated"),
    ] {
        let policies = parse("DNF", &format!(r#"<policy action="stop" name="{rule}" value="{value}"/>"#));
        assert!(
            matches!(policies.warnings(), [warning] if warning.contains(words)),
            "{:?}",
            policies.warnings()
        );
    }
}

#[test]
fn a_damaged_file_is_refused_or_usable() {
    let pieces = [
        "<",
        ">",
        "/",
        "\"",
        "'",
        "&",
        ";",
        "=",
        "é",
        "\u{feff}",
        "\r",
        "-",
        "9e999",
        "99999999999",
        "<!",
        "<?",
        "]]>",
        " ",
        ".",
    ];
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..5_000 {
        let mut text = FILE.to_owned();
        for _ in 0..random.usize(1..4) {
            let start = text.floor_char_boundary(random.usize(..text.len()));
            let end = text.floor_char_boundary(start + random.usize(..4));
            text.replace_range(start..end, random.choice(pieces).unwrap());
        }
        match Policies::parse("p.xml", &text) {
            Ok(policies) => {
                let advice =
                    advise(&policies, json!({"cpu": 1, "memory_bytes": u64::MAX, "memory_capacity": 1}));
                assert!(advice.demands.len() < policies.to_string().lines().count(), "{text}");
                accepted += 1;
            }
            Err(refusal) => assert!(refusal.to_string().contains("--> p.xml:"), "{refusal}"),
        }
    }
    assert!(accepted > 25, "only {accepted} were accepted");
}
