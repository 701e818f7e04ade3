//! Folds the windows written on a stream into one.

use garoa_event::{Type, Value};

use super::call::arity;
use super::names::Names;
use super::{Checked, Compiler, error};
use crate::engine::batch::Batch;
use crate::engine::window::{Keep, Window};
use crate::expr::Expr;
use crate::syntax::ast::{self, Call, ExprKind};

/// Each window, with the least and the most arguments that it takes.
const WINDOWS: [(&str, usize, usize); 14] = [
    ("length", 1, 1),
    ("time", 1, 1),
    ("length_batch", 1, 1),
    ("time_batch", 1, 3),
    ("time_length_batch", 2, 3),
    ("ext_timed", 2, 2),
    ("ext_timed_batch", 2, 3),
    ("unique", 1, usize::MAX),
    ("firstunique", 1, usize::MAX),
    ("lastevent", 0, 0),
    ("firstevent", 0, 0),
    ("firstlength", 1, 1),
    ("keepall", 0, 0),
    ("groupwin", 1, usize::MAX),
];

fn tighten<T: Ord + Copy>(bound: &mut Option<T>, to: T) {
    *bound = Some(bound.map_or(to, |bound| bound.min(to)));
}

impl Compiler<'_> {
    /// `names` has the stream in slot 0.
    pub(super) fn window(&mut self, calls: &[Call], names: &Names) -> Checked<Option<Window>> {
        let mut window = Window::default();
        for (i, Call { name, arguments, span }) in calls.iter().enumerate() {
            let Some(&(kind, least, most)) = WINDOWS.iter().find(|window| window.0 == name.text) else {
                let error = error(&name.span, format!("the window `{}` is not supported", name.text));
                return Err(error.suggest(&name.text, WINDOWS.map(|window| window.0)));
            };
            arity(name, arguments.len(), least..=most)?;
            let mut repeated = false;
            match kind {
                "groupwin" if i > 0 || calls.len() == 1 => {
                    return Err(error(span, "`groupwin` comes first, and another window follows it")
                        .help("as in `#groupwin(dev)#length(10)`"));
                }
                "groupwin" => window.group = self.pure(arguments, names)?,
                "length" => tighten(&mut window.length, self.count(&arguments[0], 1)?),
                "lastevent" => window.length = Some(1),
                "firstlength" => tighten(&mut window.capacity, self.count(&arguments[0], 1)?),
                "firstevent" => window.capacity = Some(1),
                "time" => tighten(&mut window.time, self.millis(&arguments[0])?),
                "ext_timed" => {
                    let stamp = (self.stamp(&arguments[0], names)?, self.millis(&arguments[1])?);
                    repeated = window.stamp.replace(stamp).is_some();
                }
                "unique" | "firstunique" => {
                    let keys = [window.group.clone(), self.pure(arguments, names)?].concat();
                    repeated = window
                        .unique
                        .replace((keys, if kind == "unique" { Keep::Last } else { Keep::First }))
                        .is_some();
                }
                "keepall" => {}
                _ => repeated = window.batch.replace(self.batch(kind, arguments, names)?).is_some(),
            }
            let slides = window.length.or(window.capacity).is_some()
                || window.time.is_some()
                || window.stamp.is_some();
            if repeated
                || window
                    .batch
                    .as_ref()
                    .is_some_and(|batch| slides || (batch.eager && !window.group.is_empty()))
            {
                return Err(error(
                    span,
                    format!("`{kind}` together with the windows before it is not supported"),
                ));
            }
        }
        Ok(Some(window).filter(|_| !calls.is_empty()))
    }

    /// As in `vitals#length(3)`.
    pub(super) fn windowed(&self, stream: &str, calls: &[Call]) -> String {
        calls.iter().fold(stream.into(), |text, call| match (call.arguments.first(), call.arguments.last()) {
            (Some(first), Some(last)) => {
                format!("{text}#{}({})", call.name.text, self.excerpt(&(first.span.start..last.span.end)))
            }
            _ => format!("{text}#{}", call.name.text),
        })
    }

    fn stamp(&mut self, expr: &ast::Expr, names: &Names) -> Checked<Expr> {
        self.pure(std::slice::from_ref(expr), names)?;
        self.bind_as(expr, &Type::Long, names)
    }

    fn batch(&mut self, kind: &str, mut arguments: &[ast::Expr], names: &Names) -> Checked<Batch> {
        let mut batch = Batch::default();
        if kind == "length_batch" {
            return Ok(Batch { length: Some(self.count(&arguments[0], 1)?), ..batch });
        }
        if kind == "ext_timed_batch" {
            batch.stamp = Some(self.stamp(&arguments[0], names)?);
            batch.idle = self.idle;
            self.compiled.has_stamped_batches = true;
            arguments = &arguments[1..];
        }
        batch.period = Some(self.millis(&arguments[0])?);
        if kind == "time_length_batch" {
            batch.length = Some(self.count(&arguments[1], 1)?);
            arguments = &arguments[1..];
        }
        for option in &arguments[1..] {
            match &option.kind {
                ExprKind::Literal(Value::String(words)) if batch.stamp.is_none() => {
                    for word in words.to_lowercase().split(',').map(str::trim) {
                        if !matches!(word, "force_update" | "start_eager") {
                            return Err(error(
                                &option.span,
                                "the options are `FORCE_UPDATE` and `START_EAGER`",
                            ));
                        }
                        batch.forced = true;
                        batch.eager |= word == "start_eager";
                    }
                }
                _ => batch.reference = self.constant(option, &Type::Long)?.as_i64(),
            }
        }
        Ok(batch)
    }
}
