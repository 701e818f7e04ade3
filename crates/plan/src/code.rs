//! Finds and compiles an operator's code.

use garoa_epl::{Diagnostic, Program};
use garoa_event::Schema;
use garoa_logic::{Body, Code, CompileError, Logic, ModuleFile};

use crate::Assignments;
use crate::Operator;
use crate::file::{OperatorTable, Word};
use crate::report::Report;
use crate::table::without_deleted;

pub(crate) fn compile(
    report: &mut Report,
    table: &OperatorTable,
    (mut inputs, tables): (Vec<(String, Schema)>, &[&Operator]),
    idle: i64,
) -> Option<(Code, Logic)> {
    let (word, body) = body(report, table)?;
    let functions = table.functions.iter().map(|word| module(report, word)).collect::<Option<_>>()?;
    inputs.extend(tables.iter().map(|it| (it.name.clone(), without_deleted(&it.output))));
    let tables = tables.iter().filter_map(|it| Some((it.name.clone(), it.table_key()?.to_vec()))).collect();
    let mut code = Code { body, functions, inputs, idle: Some(idle), tables };

    let (logic, mut diagnostics) = match code.compile().and_then(|logic| less_unread_tables(&mut code, logic))
    {
        Ok(logic) => {
            let warnings = logic.program().map(|program| program.warnings().to_vec());
            (Some(logic), warnings.unwrap_or_default())
        }
        Err(CompileError::Epl(diagnostics)) => (None, diagnostics),
        Err(CompileError::Module { hash, cause }) => {
            let culprit = table.functions.iter().zip(&code.functions).find(|(_, file)| file.hash() == hash);
            let word = culprit.map_or(word, |(word, _)| word);
            report.error(word.span(), format!("`{word}` cannot start: {cause}"), None);
            return None;
        }
    };
    if logic.as_ref().is_some_and(|logic| logic.output().is_none()) {
        diagnostics.push(Diagnostic::error(0..0, "the rule needs a `select` to be the operator's output"));
    }
    for diagnostic in diagnostics {
        match (&table.file, &code.body) {
            (Some(_), Body::Epl(text)) => report.in_file(word.get_ref(), text, &diagnostic),
            _ => report.in_string(word, diagnostic),
        }
    }
    let logic = logic?;
    // Otherwise an edit of `idle` would be a new version of every rule.
    code.idle.take_if(|_| !logic.program().is_some_and(Program::has_stamped_batches));
    Some((code, logic))
}

fn less_unread_tables(code: &mut Code, logic: Logic) -> Result<Logic, CompileError> {
    let is_unread = |name: &String| logic.table(name).is_some_and(|it| !it.is_read());
    if code.inputs.extract_if(.., |(name, _)| is_unread(name)).count() == 0 {
        return Ok(logic);
    }
    code.tables.retain(|name, _| !is_unread(name));
    code.compile()
}

fn body<'t>(report: &mut Report, table: &'t OperatorTable) -> Option<(&'t Word, Body)> {
    let (span, message) = match (&table.epl, &table.file, &table.wasm) {
        (Some(inline), None, None) => return Some((inline, Body::Epl(inline.get_ref().clone()))),
        (None, Some(file), None) => match report.text.files.get(file.get_ref()) {
            Some(text) => return Some((file, Body::Epl(text.clone()))),
            None => (file.span(), format!("cannot find the file `{file}`")),
        },
        (None, None, Some(wasm)) => match table.functions.first().or(table.transform.as_ref()) {
            Some(word) => (word.span(), "this is for rules in EPL, and a module brings its own".into()),
            None => return Some((wasm, Body::Wasm(module(report, wasm)?))),
        },
        (None, None, None) => (
            table.from.span(),
            "this operator needs a rule, in `epl` or `file`, or a module in `wasm`".into(),
        ),
        (_, Some(word), _) | (_, _, Some(word)) => {
            (word.span(), "an operator takes only one of `epl`, `file` and `wasm`".into())
        }
    };
    report.error(span, message, None);
    None
}

fn module(report: &mut Report, word: &Word) -> Option<ModuleFile> {
    let found = report.text.modules.get(word.get_ref()).cloned();
    if found.is_none() {
        report.error(word.span(), format!("cannot find the module `{word}`"), None);
    }
    found
}

/// They are compiled only when there is a version before to convert.
pub(crate) fn assignments(report: &mut Report, table: &OperatorTable) -> Assignments {
    if let (Some(adapter), None) = (&table.adapter, &table.transform) {
        report.error(adapter.span(), "an `adapter` undoes a `transform`, and there is none", None);
    }
    for word in table.transform.iter().chain(&table.adapter).filter(|it| it.get_ref().trim().is_empty()) {
        report.error(word.span(), "this needs an assignment, such as `temp = temp * 2`", None);
    }
    let text = |word: &Option<Word>| word.as_ref().map(|word| word.get_ref().clone());
    Assignments { transform: text(&table.transform), adapter: text(&table.adapter) }
}
