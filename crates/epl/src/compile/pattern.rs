//! Compiles event patterns. The frame's layout is known only once the whole statement has been bound, so a
//! pattern stays a draft until then.

use std::collections::BTreeSet;

use garoa_event::{Field, Schema, Type};

use super::catalog::check_size;
use super::expression::conjunction;
use super::lookup::Searched;
use super::names::{Captures, Names, Relation, position};
use super::{Checked, Compiler, error};
use crate::diagnostic::{Diagnostic, Span};
use crate::engine::lookup::Filing;
use crate::engine::pattern::{Event, Kind, Node, Pattern, Role};
use crate::engine::router::Port;
use crate::expr::Expr;
use crate::outline::Frame;
use crate::store::Scratch;
use crate::syntax::ast::{self, ExprKind, Name, PatternKind};

const MAX_NODES: usize = 256;

type Tags = BTreeSet<usize>;

#[derive(Default)]
pub struct PatternDraft {
    nodes: Vec<Node>,
    /// For each node, how it is written.
    texts: Vec<String>,
    /// For each node, the tags that may be set when it starts, and those that it sets.
    tags_at: Vec<(Tags, Tags)>,
    /// The tags so far, each as one event or, once its repetition is over, an array.
    tags: Vec<Field>,
    captures: Captures,
    /// For each event node: its stream, the filter that needs no frame, and whether it has any filter.
    subscriptions: Vec<(usize, usize, Option<Expr>, bool)>,
}

fn is_partial(pattern: &ast::Pattern) -> bool {
    matches!(pattern.kind, PatternKind::Or | PatternKind::Not | PatternKind::And)
        || pattern.operands.iter().any(is_partial)
}

/// The period and the event of `timer:interval(…) and not Event`.
fn absence(pattern: &ast::Pattern) -> Option<(&ast::Expr, &ast::Pattern)> {
    let (PatternKind::And, [a, b]) = (&pattern.kind, &pattern.operands[..]) else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(timer, not)| match (&timer.kind, &not.kind, &not.operands[..]) {
        (PatternKind::Interval(period), PatternKind::Not, [event]) => {
            matches!(event.kind, PatternKind::Event { .. }).then_some((period, event))
        }
        _ => None,
    })
}

fn takes_timer(pattern: &ast::Pattern) -> bool {
    use PatternKind::{EveryDistinct, Interval, Not, Within};
    !matches!(pattern.kind, Interval(_) | Within(_) | Not | EveryDistinct(_)) && absence(pattern).is_none()
}

impl PatternDraft {
    pub fn relation(&self, slot: usize) -> Relation {
        let (schema, captures) = (Schema::new(self.tags.clone()), Some(self.captures.clone()));
        Relation { stream: "the pattern".into(), schema, slot, captures, ..Relation::default() }
    }

    /// Each node that waits for an event, and that event's stream.
    pub fn steps(&self) -> Vec<(usize, usize)> {
        let mut steps: Vec<_> = self.subscriptions.iter().map(|&(node, stream, ..)| (node, stream)).collect();
        steps.sort_unstable();
        steps
    }

    pub fn frame(&self) -> Frame {
        let columns = self.captures.columns.to_vec();
        let is_whole = |tag| columns.iter().any(|it| matches!(it, (own, Expr::Row { .. }) if *own == tag));
        let field = |(tag, taken): &(usize, Expr)| match (&self.tags[*tag], taken) {
            (whole, Expr::Row { .. }) => Some(whole.clone()),
            (Field { name, ty: Type::Record(event) }, Expr::Field { index, .. }) if !is_whole(*tag) => {
                let field = &event.fields()[*index];
                Some(Field { name: format!("{name}.{}", field.name), ty: field.ty.clone() })
            }
            _ => None,
        };
        Frame { steps: self.texts.clone(), columns: columns.iter().map(field).collect() }
    }

    /// Has the frame hold all of a tag, as one event or as an array, whether or not anything reads it.
    fn capture_whole(&self, tag: usize) {
        self.relation(1).field(tag).value();
    }

    /// Whether a node is a `not`, or lies below one.
    fn is_negated(&self, node: Option<usize>) -> bool {
        let mut above =
            std::iter::successors(node, |&node| self.nodes[node].parent.map(|(parent, _)| parent));
        above.any(|node| matches!(self.nodes[node].kind, Kind::Not))
    }

    fn names(&self) -> Names {
        Names::of(vec![self.relation(1)])
    }

    fn push(&mut self, kind: Kind, text: String, parent: Option<usize>, known: &Tags) -> usize {
        self.texts.push(text);
        let number = self.nodes.len();
        let mut is_initial = true;
        let parent = parent.map(|parent| {
            let above = &mut self.nodes[parent];
            is_initial =
                above.is_initial && (above.children.is_empty() || !matches!(above.kind, Kind::FollowedBy));
            above.children.push(number);
            (parent, above.children.len() - 1)
        });
        self.nodes.push(Node {
            kind,
            parent,
            children: Vec::new(),
            timer: None,
            kept: Vec::new(),
            keeps_prefix: false,
            bound: Vec::new(),
            is_initial,
        });
        self.tags_at.push((known.clone(), Tags::new()));
        number
    }

    fn tag(&mut self, name: &Name, schema: &Schema) -> Checked<usize> {
        let tag = Field { name: name.text.clone(), ty: Type::Record(schema.clone()) };
        match self.tags.iter().find(|other| other.name == tag.name) {
            Some(other) if *other != tag => {
                Err(error(&name.span, format!("the tag `{}` already stands for something else", tag.name)))
            }
            _ => Ok(position(&mut self.tags, tag)),
        }
    }

    pub fn finish(mut self, port: Port, subscriptions: &mut Vec<(usize, Port, Option<Expr>)>) -> Pattern {
        let captures = self.captures.columns.to_vec();
        let columns = |tags: &Tags| {
            (0..captures.len()).filter(|&column| tags.contains(&captures[column].0)).collect::<Vec<_>>()
        };
        for (node, (known, set)) in self.nodes.iter_mut().zip(&self.tags_at) {
            node.bound = columns(set);
            match &mut node.kind {
                Kind::FollowedBy | Kind::And | Kind::Or | Kind::Not => continue,
                Kind::Event(event) => {
                    event.captures =
                        node.bound.iter().map(|&column| (column, captures[column].1.clone())).collect()
                }
                Kind::Repeat { arrays, .. } => {
                    *arrays = columns(&self.tags_at[node.children[0]].1);
                    arrays.retain(|&column| matches!(captures[column].1, Expr::Row { .. }));
                }
                Kind::Interval | Kind::Every { .. } => {}
            }
            node.kept = columns(known);
            node.keeps_prefix = node.kept.iter().copied().eq(0..node.kept.len());
        }
        // Where one event fits several steps, the more particular ones hear it first.
        self.subscriptions.sort_by_key(|subscription| !subscription.3);
        for (rank, (node, stream, filter, _)) in self.subscriptions.into_iter().enumerate() {
            subscriptions.push((stream, Port { rank: rank as u16, node: node as u16, ..port }, filter));
        }
        let is_timed =
            |node: &Node| node.timer.is_some() || matches!(node.kind, Kind::Every { memory: Some(_), .. });
        let timed = (0..self.nodes.len()).filter(|&number| is_timed(&self.nodes[number])).collect();
        Pattern { nodes: self.nodes, timed, width: captures.len(), scratch: Scratch::default() }
    }
}

impl Compiler<'_> {
    pub(super) fn pattern(&mut self, pattern: &ast::Pattern) -> Checked<PatternDraft> {
        let mut draft = PatternDraft::default();
        draft.captures.partial = is_partial(pattern);
        self.node(pattern, None, &Tags::new(), &mut draft)?;
        Ok(draft)
    }

    /// Adds the nodes for `pattern`, and gives the topmost.
    fn node(
        &mut self,
        pattern: &ast::Pattern,
        parent: Option<usize>,
        known: &Tags,
        draft: &mut PatternDraft,
    ) -> Checked<usize> {
        if draft.nodes.len() >= MAX_NODES {
            return Err(error(&pattern.span, format!("a pattern has at most {MAX_NODES} parts")));
        }
        if let Some((period, event)) = absence(pattern) {
            let timer = self.bind_as(period, &Type::Double, &draft.names())?;
            let number = self.event(event, Role::Absence, parent, known, draft)?;
            (draft.nodes[number].timer, draft.texts[number]) = (Some(timer), self.excerpt(&pattern.span));
            return Ok(number);
        }
        let kind = match (&pattern.kind, pattern.operands.first().map(|operand| &operand.kind)) {
            (PatternKind::Event { .. }, _) => return self.event(pattern, Role::Once, parent, known, draft),
            (PatternKind::Every, Some(PatternKind::Event { .. })) => {
                return self.event(&pattern.operands[0], Role::Every, parent, known, draft);
            }
            // `within` is a timer on the node that it guards, unless that node is no place for one.
            (PatternKind::Within(period), _) if takes_timer(&pattern.operands[0]) => {
                let timer = self.bind_as(period, &Type::Double, &draft.names())?;
                let number = self.node(&pattern.operands[0], parent, known, draft)?;
                draft.nodes[number].timer = Some(timer);
                return Ok(number);
            }
            (PatternKind::Within(_) | PatternKind::Or, _) => Kind::Or,
            (PatternKind::Interval(_), _) => Kind::Interval,
            (PatternKind::Every | PatternKind::EveryDistinct(_), _) => {
                Kind::Every { keys: Vec::new(), memory: None }
            }
            (PatternKind::FollowedBy, _) => Kind::FollowedBy,
            (PatternKind::And, _) => Kind::And,
            (PatternKind::Not, _) => Kind::Not,
            (PatternKind::Repeat { least, most }, _) => self.repeat(least, most, pattern)?,
        };
        let number = draft.push(kind, self.excerpt(&pattern.span), parent, known);
        if let PatternKind::Within(period) | PatternKind::Interval(period) = &pattern.kind {
            draft.nodes[number].timer = Some(self.bind_as(period, &Type::Double, &draft.names())?);
        }
        let mut known = known.clone();
        for (position, operand) in pattern.operands.iter().enumerate() {
            let subscribed = draft.subscriptions.len();
            let child = self.node(operand, Some(number), &known, draft)?;
            let set = draft.tags_at[child].1.clone();
            match (&pattern.kind, position) {
                (PatternKind::FollowedBy, _) => known.extend(&set),
                (PatternKind::Repeat { .. }, 0) => {
                    set.iter().try_for_each(|&tag| repeated(&mut draft.tags[tag].ty, &pattern.span))?;
                    set.iter().filter(|_| self.upgradable).for_each(|&tag| draft.capture_whole(tag));
                }
                // An event that fits both ends the repetition rather than adding to it.
                (PatternKind::Repeat { .. }, _) => {
                    let body = draft.subscriptions.iter().position(|it| it.0 > number).unwrap_or(subscribed);
                    draft.subscriptions[body..].rotate_left(subscribed - body);
                }
                _ => {}
            }
            draft.tags_at[number].1.extend(set);
        }
        self.finish_node(pattern, number, draft)?;
        Ok(number)
    }

    fn finish_node(
        &mut self,
        pattern: &ast::Pattern,
        number: usize,
        draft: &mut PatternDraft,
    ) -> Checked<()> {
        match &pattern.kind {
            PatternKind::EveryDistinct(arguments) => {
                let (period, keys) = match arguments.split_last() {
                    Some((last, keys)) if matches!(last.kind, ExprKind::Period(_)) => (Some(last), keys),
                    _ => (None, &arguments[..]),
                };
                if keys.is_empty() {
                    return Err(error(&pattern.span, "`every-distinct` needs a key")
                        .help("as in `every-distinct(a.dev)`"));
                }
                let keys = self.bind_all(keys, &draft.names())?.into_iter().map(|key| key.expr).collect();
                draft.nodes[number].kind =
                    Kind::Every { keys, memory: period.map(|period| self.millis(period)).transpose()? };
            }
            PatternKind::Every if matches!(pattern.operands[0].kind, PatternKind::Not) => {
                let warning = Diagnostic::warning(pattern.span.clone(), "`every not …` never matches");
                self.warn(warning.help("for an absence, write `every (timer:interval(…) and not …)`"));
            }
            _ => {}
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        least: &Option<ast::Expr>,
        most: &Option<ast::Expr>,
        pattern: &ast::Pattern,
    ) -> Checked<Kind> {
        let least = least.as_ref().map_or(Ok(0), |least| self.count(least, 0))?;
        let most = most.as_ref().map_or(Ok(usize::MAX), |most| self.count(most, least.max(1)))?;
        if least != most && pattern.operands.len() == 1 {
            return Err(error(&pattern.span, "a range of repetitions needs an `until`"));
        }
        Ok(Kind::Repeat { least, most, arrays: Vec::new() })
    }

    fn event(
        &mut self,
        pattern: &ast::Pattern,
        role: Role,
        parent: Option<usize>,
        known: &Tags,
        draft: &mut PatternDraft,
    ) -> Checked<usize> {
        let PatternKind::Event { tag, stream, filter } = &pattern.kind else {
            unreachable!("called for events")
        };
        let stream = self.readable(stream)?;
        let names = Names::of(vec![Relation::of(&stream, tag.as_ref(), 0)]).within(&draft.names());
        // An event that fails a step under `not` is what the pattern hopes for.
        let is_negated = role == Role::Absence || draft.is_negated(parent);
        let word = format!("the pattern's step {}:", tag.as_ref().map_or(&stream.name, |tag| &tag.text));
        let conjuncts =
            if is_negated { self.conjuncts(filter, &names)? } else { self.clause(&word, filter, &names)? };
        let (own, related) = conjuncts.into_iter().partition::<Vec<_>, _>(|it| it.expr.slots() <= 1);
        let (filing, lookup) = if related.is_empty() {
            self.note(format!("waits for {}", self.excerpt(&pattern.span)));
            Default::default()
        } else {
            self.lookup(related, Searched(1), &format!("for {}, finds partial matches", stream.name))
        };
        let filing = Some(filing).filter(|filing| *filing != Filing::default());
        let number = draft.push(
            Kind::Event(Box::new(Event { role, filing, lookup, captures: Vec::new() })),
            format!("{}{}", if is_negated { "no " } else { "" }, self.excerpt(&pattern.span)),
            parent,
            known,
        );
        if let Some(tag) = tag {
            let tag = draft.tag(tag, &stream.schema)?;
            draft.tags_at[number].1.insert(tag);
            if self.upgradable {
                draft.capture_whole(tag);
            }
        }
        draft.subscriptions.push((number, stream.number, conjunction(own), !filter.is_empty()));
        Ok(number)
    }
}

/// A tag in a repetition is an array, and stays one array however many repetitions it is in.
fn repeated(ty: &mut Type, span: &Span) -> Checked<()> {
    if let Type::Record(_) = ty {
        *ty = Type::Array(Box::new(ty.clone()));
    }
    check_size(ty, span)
}
