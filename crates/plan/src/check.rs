//! Checks a pipeline file by itself: names, wiring, schemas and rules.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use garoa_event::Schema;

use crate::file::{File, OperatorTable, SourceTable, TableTable, Word};
use crate::release::Says;
use crate::report::{Refusal, Report};
use crate::settings::{self, Role};
use crate::{
    Assignments, DEAD_LETTERS, Layer, Operator, Paths, Rule, Source, Spec, bridge, clocks, code, graph,
    layers, poll, spelling, table, timing, variables, watch,
};

/// Each is a process.
const MAX_OPERATORS: usize = 200;

/// The file's operators, in order, each as a first release would have it.
pub(crate) fn operators(report: &mut Report, file: &File) -> Result<Vec<Operator>, Refusal> {
    check_names(report, file);
    variables::check_secrets(report);
    report.verdict()?;

    let mut done: Vec<Operator> = Vec::new();
    for name in order(report, file)? {
        let operator = if let Some((heading, table)) = file.source.get_key_value(name) {
            watch::schema(report, heading, table).map(|schema| source(report, name, table, schema))
        } else if let Some((heading, table)) = file.table.get_key_value(name) {
            self::table(report, heading, table)
        } else if let Some(table) = file.operator.get(name) {
            rule(report, name, table, &done)
        } else {
            let table = &file.sink[name];
            let spec = Spec::Sink(settings::retain(report, &table.retain));
            let inputs =
                done.iter().filter(|it| table.from.get_ref().iter().any(|word| *word.get_ref() == it.name));
            let inputs = Vec::from_iter(inputs.map(|it| &it.output));
            // An input that has failed has no fields to check against.
            let is_known = inputs.len() == table.from.get_ref().len();
            let bridges = if is_known { bridge::of_sink(report, file, name, &inputs) } else { Vec::new() };
            Some(Operator {
                layer: table.on,
                bridges,
                ..wire(name, names(table.from.get_ref()), spec, &done)
            })
        };
        done.extend(operator);
    }
    let everything = done.iter().map(|operator| operator.name.clone()).collect();
    let spec = Spec::DeadLetters(settings::retain(report, &file.dead.retain));
    done.push(Operator { depends_on: BTreeSet::new(), ..wire(DEAD_LETTERS, everything, spec, &done) });
    report.verdict()?;

    for operator in &mut done {
        if file.paths == Paths::Dynamic && matches!(operator.spec, Spec::Sink(_)) {
            // Or a sink's default would keep every entry of every path.
            operator.depends_on = operator.from.clone();
        }
    }
    layers::place_sources(file, &mut done);
    if let Some(low) = done.iter().find(|it| file.paths == Paths::Off && it.layer != Layer::Cloud) {
        let message = format!("`{}` is below the cloud, where upgrades need paths", low.name);
        report.error(span_of(file, &low.name), message, Some(r#"remove `paths = "off"`"#.into()));
    }
    clocks::choose_keys(report, file, &mut done);
    timing::note_holds(&mut done);
    warn_of_dead_ends(report, file, &done);
    Ok(done)
}

/// Where the file introduces `name`.
pub(crate) fn span_of(file: &File, name: &str) -> Range<usize> {
    headings(file).find(|word| word.get_ref() == name).unwrap_or(&file.name).span()
}

fn headings(file: &File) -> impl Iterator<Item = &Word> {
    producers(file).chain(file.sink.keys())
}

fn producers(file: &File) -> impl Iterator<Item = &Word> {
    file.source.keys().chain(file.table.keys()).chain(file.operator.keys())
}

fn names<'a>(words: impl IntoIterator<Item = &'a Word>) -> BTreeSet<String> {
    words.into_iter().map(|word| word.get_ref().clone()).collect()
}

fn check_names(report: &mut Report, file: &File) {
    settings::name(report, &file.name);
    if file.source.is_empty() {
        report.error(file.name.span(), "a pipeline needs a source", Some("add `[source.NAME]`".into()));
    }
    let mut seen = BTreeSet::new();
    for (count, word) in headings(file).enumerate() {
        settings::name(report, word);
        if !seen.insert(word.get_ref()) {
            let help = "sources, tables, operators and sinks each need a name of their own".to_owned();
            report.error(word.span(), format!("the name `{word}` is used twice"), Some(help));
        }
        if count == MAX_OPERATORS {
            let message = format!("a pipeline has at most {MAX_OPERATORS} sources, operators and sinks");
            report.error(word.span(), message, None);
        }
    }
}

fn order<'f>(report: &mut Report, file: &'f File) -> Result<Vec<&'f str>, Refusal> {
    let producers: Vec<&str> = producers(file).map(|w| w.get_ref().as_str()).collect();
    let mut reads: BTreeMap<&str, BTreeSet<&str>> =
        producers.iter().map(|name| (*name, BTreeSet::new())).collect();
    let operators = file.operator.iter().map(|(name, table)| (name, &table.from, table.inputs().collect()));
    let sinks =
        file.sink.iter().map(|(name, table)| (name, &table.from, Vec::from_iter(table.from.get_ref())));
    for (name, from, inputs) in operators.chain(sinks) {
        if inputs.iter().all(|word| file.table.contains_key(*word)) {
            let help =
                (!inputs.is_empty()).then(|| "a table sets nothing off; add a source or an operator".into());
            report.error(from.span(), format!("`{name}` reads from nothing"), help);
        }
        let has_rule = file.operator.get(name).is_some_and(|it| it.wasm.is_none());
        for word in inputs {
            let input = word.get_ref().as_str();
            if file.sink.contains_key(input) {
                report.error(word.span(), format!("`{input}` is a sink, so nothing can read from it"), None);
            } else if file.table.contains_key(input) && !has_rule {
                report.error(
                    word.span(),
                    format!("`{input}` is a table, which only rules in EPL read"),
                    None,
                );
            } else if !producers.contains(&input) {
                report.unknown(word, format!("there is no source or operator `{input}`"), producers.clone());
            } else if !reads.entry(name.get_ref()).or_default().insert(input) {
                report.error(word.span(), format!("`{input}` is listed twice"), None);
            }
        }
    }
    report.verdict()?;

    graph::order(&reads).map_err(|cycle| {
        let span = file.operator[cycle[0]].from.span();
        report.error(span, format!("the operators form a cycle: {}", cycle.join(" → ")), None);
        report.refusal()
    })
}

/// An operator with the defaults that follow from its place in the graph.
fn wire(name: &str, from: BTreeSet<String>, spec: Spec, done: &[Operator]) -> Operator {
    let inputs = done.iter().filter(|operator| from.contains(&operator.name));
    // A table is in no tuple's path.
    let mut depends_on = graph::upstream(done, &from);
    depends_on.retain(|name| done.iter().any(|it| it.name == *name && it.table_key().is_none()));
    Operator {
        origins: inputs.flat_map(|input| input.origins.iter().cloned()).collect(),
        depends_on,
        ..Operator::new(name.to_owned(), from, spec)
    }
}

fn source(report: &mut Report, name: &str, table: &SourceTable, schema: Schema) -> Operator {
    let mut field = |word: &Option<Word>, role| {
        let word = word.as_ref()?;
        settings::field(report, word, role, name, &schema);
        Some(word.get_ref().clone())
    };
    let (sender, time) = (field(&table.sender, Role::Sender), field(&table.time, Role::Time));
    if let (Some(word), None) = (&table.lateness, &time) {
        let help = r#"add `time = "FIELD"`; by its arrival, no event is late"#.to_owned();
        report.error(word.span(), "`lateness` needs events that bring their own time", Some(help));
    }
    let spec = Spec::Source(Source {
        sender,
        time,
        lateness: table.lateness.as_ref().map_or(Duration::ZERO, |word| settings::duration(report, word)),
        idle: Some(table.idle.as_ref().map_or(timing::DEFAULT_IDLE, |word| settings::duration(report, word))),
        clock_key: None,
        retain: settings::retain(report, &table.retain),
        polls: poll::check(report, name, table, &schema),
        watch: table.watch,
        spelling: spelling::check(report, table),
        table: None,
    });
    let layer = table.on.unwrap_or_default();
    let origins = BTreeSet::from([name.to_owned()]);
    let bridges = bridge::of_source(report, table, &schema);
    Operator { layer, origins, output: schema, bridges, ..wire(name, BTreeSet::new(), spec, &[]) }
}

fn table(report: &mut Report, heading: &Word, table: &TableTable) -> Option<Operator> {
    let (name, as_source) = (heading.get_ref(), table.as_source());
    let schema = watch::schema(report, heading, &as_source)?;
    let schema = table::with_deleted(report, heading, &schema);
    let mut operator = source(report, name, &as_source, schema);
    let table = Some(table::check(report, name, table, &operator.decoder()?));
    if let Spec::Source(source) = &mut operator.spec {
        // No rule's keys go by its clock.
        (source.table, source.idle) = (table, Some(Duration::ZERO));
    }
    Some(operator)
}

/// `None` after an error, here or in an input.
fn rule(report: &mut Report, name: &str, table: &OperatorTable, done: &[Operator]) -> Option<Operator> {
    let partitions = settings::partitions(report, table);
    // A rule reads the tables that it names, whether they are listed or not.
    let tables = Vec::from_iter(done.iter().filter(|it| it.table_key().is_some() && table.wasm.is_none()));
    let [mut from, broadcast] = [names(table.inputs()), names(&table.broadcast)].map(|all| {
        BTreeSet::from_iter(all.into_iter().filter(|name| tables.iter().all(|it| it.name != *name)))
    });
    let output_of =
        |input: &String| Some(done.iter().find(|operator| &operator.name == input)?.output.clone());
    let inputs =
        from.iter().map(|input| Some((input.clone(), output_of(input)?))).collect::<Option<Vec<_>>>()?;
    if let Some(key) = &table.key {
        for (input, schema) in inputs.iter().filter(|(input, _)| !broadcast.contains(input)) {
            settings::field(report, key, Role::Key, input, schema);
        }
        if from == broadcast {
            report.error(key.span(), "every input is broadcast, so no event has this key", None);
        }
    }

    let upstream = graph::upstream(done, &from);
    let idle = timing::idle(done.iter().filter(|it| upstream.contains(&it.name)));
    let (code, logic) = code::compile(report, table, (inputs, &tables), idle.max(timing::GRACE))?;
    from.extend(code.tables.keys().cloned());
    let forget_after = settings::forget_after(report, table).filter(|_| logic.is_stateful());
    let spec = Spec::Rule(Rule {
        code,
        key: table.key.as_ref().map(|key| key.get_ref().clone()),
        forget_after,
        broadcast,
        highest: settings::highest(report, table),
        stateful: logic.is_stateful(),
        has_timers: logic.has_timers() || forget_after.is_some(),
        assignments: Assignments::default(),
        transformed: Vec::new(),
        says: Says {
            reset: table.state.is_some(),
            assignments: code::assignments(report, table),
            depends_on: table.depends_on.as_ref().map(names),
        },
    });
    let output = logic.output()?.clone();
    let mut operator = Operator { layer: table.on, partitions, output, ..wire(name, from, spec, done) };
    if let Some(words) = &table.depends_on {
        let upstream = std::mem::replace(&mut operator.depends_on, names(words));
        for word in words.iter().filter(|word| !upstream.contains(word.get_ref())) {
            report.unknown(
                word,
                format!("`{word}` is not upstream of `{name}`"),
                upstream.iter().map(String::as_str),
            );
        }
    }
    Some(operator)
}

fn warn_of_dead_ends(report: &mut Report, file: &File, operators: &[Operator]) {
    let readers = || operators.iter().filter(|operator| operator.name != DEAD_LETTERS);
    for word in producers(file) {
        if !readers().any(|reader| reader.from.contains(word.get_ref())) {
            let help = match file.table.contains_key(word) {
                true => "join it in a rule".to_owned(),
                false => format!(r#"add a sink with `from = ["{word}"]`"#),
            };
            report.warning(word.span(), format!("nothing reads from `{word}`"), Some(help));
        }
    }
}
