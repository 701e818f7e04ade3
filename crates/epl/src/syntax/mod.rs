//! From text to a tree in which every node knows its span. Keywords are keywords only where the grammar
//! expects one, so a field may be called `count` or `hour`.

pub mod ast;
mod expression;
mod lexer;
mod parser;
mod pattern;
mod print;
mod select;
mod statement;

pub use parser::Parser;
