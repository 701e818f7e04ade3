//! Reads types as they are displayed: `long`, `string[]`, `(lat double, lon double)`.

use garoa_event::{Field, MAX_NESTING, Schema, Type};

use crate::error::{Error, bail};

const MAX_FIELDS: usize = 1000;

pub(crate) fn parse_schema(text: &str) -> Result<Schema, Error> {
    let mut reader = Reader(text);
    let schema = reader.schema(0)?;
    reader.end().map(|()| schema)
}

pub(crate) fn parse_type(text: &str) -> Result<Type, Error> {
    let mut reader = Reader(text);
    let ty = reader.ty(0)?;
    reader.end().map(|()| ty)
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_in_word)
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Holds the text that is still to be read.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn schema(&mut self, depth: usize) -> Result<Schema, Error> {
        let mut fields: Vec<Field> = Vec::new();
        let mut more = !self.0.trim_start().is_empty();
        while more {
            let name = self.word("a field's name")?;
            if fields.iter().any(|field| field.name == name) {
                bail!("field `{name}` is given twice");
            }
            if fields.len() == MAX_FIELDS {
                bail!("more than the limit of {MAX_FIELDS} fields");
            }
            fields.push(Field { name: name.into(), ty: self.ty(depth)? });
            more = self.eat(",");
        }
        Ok(Schema::new(fields))
    }

    fn ty(&mut self, depth: usize) -> Result<Type, Error> {
        let mut ty = if self.eat("(") { self.record(depth)? } else { self.scalar()? };
        while self.eat("[]") {
            ty = Type::Array(Box::new(ty));
            check_depth(depth + ty.nesting())?;
        }
        Ok(ty)
    }

    fn record(&mut self, depth: usize) -> Result<Type, Error> {
        check_depth(depth + 1)?;
        let schema = self.schema(depth + 1)?;
        if self.eat(")") { Ok(Type::Record(schema)) } else { Err(self.expected("`)`")) }
    }

    fn scalar(&mut self) -> Result<Type, Error> {
        Ok(match self.word("a type")? {
            "boolean" => Type::Bool,
            "int" => Type::Int,
            "long" => Type::Long,
            "double" => Type::Double,
            "string" => Type::String,
            other => bail!("`{other}` is not a type: use boolean, int, long, double or string"),
        })
    }

    fn word(&mut self, what: &str) -> Result<&'a str, Error> {
        let text = self.0.trim_start();
        let (word, rest) = text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()));
        if !is_name(word) {
            return Err(self.expected(what));
        }
        self.0 = rest;
        Ok(word)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn end(&self) -> Result<(), Error> {
        if self.0.trim().is_empty() { Ok(()) } else { Err(self.expected("the end")) }
    }

    fn expected(&self, what: &str) -> Error {
        Error::new(match self.0.trim() {
            "" => format!("expected {what}, found the end"),
            rest => format!("expected {what}, found `{rest}`"),
        })
    }
}

fn check_depth(depth: usize) -> Result<(), Error> {
    if depth > MAX_NESTING {
        bail!("a type nests more than {MAX_NESTING} levels deep");
    }
    Ok(())
}
