//! The cursor that the grammar's functions share.

use garoa_event::Value;

use super::ast::Name;
use super::lexer::{Kind, Token, tokenize};
use crate::diagnostic::{Diagnostic, Span, closest};
use crate::limit;

pub type Parsed<T> = Result<T, Diagnostic>;

/// Words that cannot be an alias without `as`, or begin an expression, since a clause may begin with them.
const RESERVED: &str = "after all and as between by create define delete else end escape from full group having in \
    inner insert into is join left like limit match_recognize merge not offset on or order outer output regexp \
    right select set then unidirectional until update when where";

pub struct Parser<'t> {
    text: &'t str,
    tokens: Vec<Token>,
    /// For each token, whether its case means nothing.
    caseless: Vec<bool>,
    at: usize,
    depth: usize,
    /// The keywords tried at the current token and at the one before, for suggestions.
    tried: [Vec<&'static str>; 2],
}

impl<'t> Parser<'t> {
    pub fn new(text: &'t str) -> Parsed<Parser<'t>> {
        if text.len() > limit::TEXT_BYTES {
            return Err(Diagnostic::error(
                0..0,
                format!("the rules are longer than {} bytes", limit::TEXT_BYTES),
            ));
        }
        let tokens = tokenize(text)?;
        Ok(Parser {
            text,
            caseless: vec![false; tokens.len()],
            tokens,
            at: 0,
            depth: 0,
            tried: Default::default(),
        })
    }

    /// What was parsed, without comments, layout, keyword case or spare semicolons.
    pub fn canonical(&self) -> String {
        let mut words: Vec<String> = Vec::new();
        for (token, &caseless) in self.tokens.iter().zip(&self.caseless) {
            let text = &self.text[token.span.clone()];
            match &token.kind {
                Kind::Literal(Value::String(string)) => words.push(format!("{string:?}")),
                Kind::Literal(_) => words.push(text.to_lowercase()),
                Kind::End => {}
                _ if text == ";" && words.last().is_none_or(|word| word == ";") => {}
                _ => words.push(if caseless { text.to_lowercase() } else { text.into() }),
            }
        }
        words.pop_if(|word| word == ";");
        words.join(" ")
    }

    /// How often the text may name a stream, other than to qualify a field. It errs on the high side.
    pub fn mentions(&self, stream: &str) -> usize {
        let text = |token: &Token| self.text[token.span.clone()].trim_matches('`');
        self.tokens.windows(2).filter(|pair| text(&pair[0]) == stream && text(&pair[1]) != ".").count()
    }

    fn token(&self, ahead: usize) -> &Token {
        &self.tokens[(self.at + ahead).min(self.tokens.len() - 1)]
    }

    pub(super) fn kind(&self, ahead: usize) -> &Kind {
        &self.token(ahead).kind
    }

    pub(super) fn text(&self, ahead: usize) -> &'t str {
        &self.text[self.token(ahead).span.clone()]
    }

    pub(super) fn span(&self) -> Span {
        self.token(0).span.clone()
    }

    pub(super) fn start(&self) -> usize {
        self.token(0).span.start
    }

    /// From `start` to the end of the last token taken.
    pub(super) fn since(&self, start: usize) -> Span {
        start..self.tokens[self.at.saturating_sub(1)].span.end.max(start)
    }

    pub(super) fn at_end(&self) -> bool {
        *self.kind(0) == Kind::End
    }

    pub(super) fn skip(&mut self) {
        self.at = (self.at + 1).min(self.tokens.len() - 1);
        self.tried.swap(0, 1);
        self.tried[0].clear();
    }

    pub(super) fn skip_keyword(&mut self) {
        self.caseless[self.at] = true;
        self.skip();
    }

    /// Whether the keyword or symbol `word` stands `ahead` tokens on.
    pub(super) fn sees(&self, ahead: usize, word: &str) -> bool {
        matches!(self.kind(ahead), Kind::Word | Kind::Symbol) && self.text(ahead).eq_ignore_ascii_case(word)
    }

    /// Takes the keywords and symbols of `phrase`, if they all come next.
    pub(super) fn eat(&mut self, phrase: &'static str) -> bool {
        if !phrase.split(' ').enumerate().all(|(i, word)| self.sees(i, word)) {
            self.tried[0].extend(phrase.split(' ').next().filter(|word| word.len() > 2));
            return false;
        }
        phrase.split(' ').for_each(|_| self.skip_keyword());
        true
    }

    pub(super) fn eat_one_of<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat(phrase)).map(|&(_, choice)| choice)
    }

    pub(super) fn expect(&mut self, phrase: &'static str) -> Parsed<()> {
        phrase.split(' ').try_for_each(|word| match self.eat(word) {
            true => Ok(()),
            false => Err(self.expected(&format!("`{word}`"))),
        })
    }

    pub(super) fn expected(&self, what: &str) -> Diagnostic {
        let shown: String = self.text(0).chars().take(40).collect();
        let found = if self.at_end() { "the end".into() } else { format!("`{shown}`") };
        let error = Diagnostic::error(self.span(), format!("expected {what}, found {found}"));
        // A misspelt keyword is often taken for an alias, so that the trouble shows one token later.
        let misspelt = |back: usize| {
            let at = self
                .at
                .checked_sub(back)
                .filter(|&at| self.tokens[at].kind == Kind::Word && !self.caseless[at])?;
            let word = &self.text[self.tokens[at].span.clone()];
            let keyword = closest(word, self.tried[..=back].concat()).filter(|keyword| *keyword != word)?;
            Some(format!("did you mean `{keyword}` for `{word}`?"))
        };
        Diagnostic { help: misspelt(0).or_else(|| misspelt(1)), ..error }
    }

    /// Refuses, by name, any of these parts of Esper's language that comes next.
    pub(super) fn refuse(&mut self, phrases: &[(&'static str, &str)]) -> Parsed<()> {
        let start = self.start();
        for (phrase, help) in phrases {
            if phrase.split(' ').enumerate().all(|(i, word)| self.sees(i, word)) {
                self.eat(phrase);
                let name = phrase.replace(" - ", "-").replace("= =", "==").replace(" :", ":");
                let error = Diagnostic::error(self.since(start), format!("`{name}` is not supported"));
                return Err(if help.is_empty() { error } else { error.help(*help) });
            }
        }
        Ok(())
    }

    pub(super) fn sees_name(&self, ahead: usize) -> bool {
        match self.kind(ahead) {
            Kind::Word => !RESERVED.split(' ').any(|word| self.sees(ahead, word)),
            kind => *kind == Kind::Quoted,
        }
    }

    /// Any word, reserved or not, or a name in backticks.
    pub(super) fn name(&mut self, what: &str) -> Parsed<Name> {
        if !matches!(self.kind(0), Kind::Word | Kind::Quoted) {
            return Err(self.expected(what));
        }
        let name = Name { text: self.text(0).trim_matches('`').into(), span: self.span() };
        self.skip();
        Ok(name)
    }

    /// A name whose case means nothing, in lower case.
    pub(super) fn caseless_name(&mut self, what: &str) -> Parsed<Name> {
        self.caseless[self.at] = true;
        self.name(what).map(|name| Name { text: name.text.to_lowercase(), ..name })
    }

    pub(super) fn alias(&mut self) -> Parsed<Option<Name>> {
        if self.eat("as") || (self.sees_name(0) && !self.sees(1, "(")) {
            self.name("a name").map(Some)
        } else {
            Ok(None)
        }
    }

    pub(super) fn after<T>(
        &mut self,
        phrase: &'static str,
        item: fn(&mut Self) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.eat(phrase).then(|| item(self)).transpose()
    }

    pub(super) fn separated<T>(
        &mut self,
        separator: &'static str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in parentheses. It is empty if there are none.
    pub(super) fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        if !self.eat("(") || self.eat(")") {
            return Ok(Vec::new());
        }
        let items = self.separated(",", item)?;
        self.expect(")")?;
        Ok(items)
    }

    /// Every recursion of the grammar passes through here.
    pub(super) fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == limit::NESTING {
            return Err(Diagnostic::error(
                self.span(),
                format!("this nests more than {} levels deep", limit::NESTING),
            ));
        }
        self.depth += 1;
        let parsed = inner(self);
        self.depth -= 1;
        parsed
    }
}
