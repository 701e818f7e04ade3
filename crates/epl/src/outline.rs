//! What a plan's parts are called, and where their rows come from. A plan runs without it, but two plans cannot
//! be compared without it. Its lists run beside the plan's.

use garoa_event::{Field, Schema};

use crate::engine::Address;
use crate::expr::Expr;

#[derive(Debug, Default)]
pub struct Outline {
    /// The plan's streams, and after them each variable, as a stream of one field.
    pub streams: Vec<Stream>,
    /// The top, and then each context.
    pub scopes: Vec<Scope>,
}

#[derive(Debug)]
pub struct Stream {
    pub name: String,
    pub schema: Schema,
    pub is_variable: bool,
}

#[derive(Debug, Default)]
pub struct Scope {
    pub name: String,
    /// The stream of each.
    pub variables: Vec<usize>,
    pub tables: Vec<Table>,
    pub statements: Vec<Statement>,
}

#[derive(Debug)]
pub struct Table {
    pub stream: usize,
    pub filter: Option<Expr>,
    /// The statement whose subquery it serves. A named window has none.
    pub owner: Option<usize>,
    /// As in `vitals#length(3)`.
    pub text: String,
}

#[derive(Debug)]
pub struct Statement {
    /// Among all the statements of the text.
    pub position: usize,
    pub text: String,
    pub sources: Vec<Source>,
    pub totals: Totals,
}

/// What a `select` groups by, and each aggregate as it reads it.
#[derive(Debug, Default)]
pub struct Totals {
    pub keys: Vec<Field>,
    pub aggregates: Vec<(Field, Expr)>,
}

/// What a pattern's nodes, and the values of its frame, are called.
#[derive(Debug, Default)]
pub struct Frame {
    pub steps: Vec<String>,
    /// None for a field of an event that is also there whole.
    pub columns: Vec<Option<Field>>,
}

#[derive(Debug)]
pub struct Source {
    pub feed: Feed,
    pub filter: Option<Expr>,
    pub alias: Option<String>,
    pub frame: Frame,
    /// As in `vitals#length(3)`.
    pub text: String,
}

#[derive(Debug)]
pub enum Feed {
    /// A stream's events, or a named window that is read in place.
    Stream(usize),
    /// The rows that enter and leave one of the scope's named windows.
    Changes { stream: usize, table: usize },
    /// Each node that waits for an event, and that event's stream.
    Pattern(Vec<(usize, usize)>),
}

impl Feed {
    pub fn stream(&self) -> Option<usize> {
        match *self {
            Feed::Stream(stream) | Feed::Changes { stream, .. } => Some(stream),
            Feed::Pattern(_) => None,
        }
    }

    pub fn streams(&self) -> impl Iterator<Item = usize> {
        let steps = if let Feed::Pattern(steps) = self { &steps[..] } else { &[] };
        self.stream().into_iter().chain(steps.iter().map(|&(_, stream)| stream))
    }
}

impl Outline {
    /// The scope that an address means, to a statement in `scope`.
    pub fn home(&self, scope: usize, address: Address) -> &Scope {
        &self.scopes[if address.in_context { scope } else { 0 }]
    }
}

/// How something was written. It takes no part in comparing what it is attached to.
#[derive(Clone, Debug)]
pub struct Label(pub Box<str>);

impl PartialEq for Label {
    fn eq(&self, _: &Label) -> bool {
        true
    }
}
