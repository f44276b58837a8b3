//! The printer: the only place that knows WGSL's syntax, indentation and names.
//!
//! Invariant: text from outside reaches the source only through [`clean`].

use std::fmt::{self, Display, Formatter, Write};

use crate::abi::{self, MAX_SPANS};
use crate::tree::{Function, Node, Operator, Statement, Symbol, Term, Type};
use crate::{Access, Program};

/// Enough to recognise a column by.
const MAX_HINT_CHARS: usize = 32;

/// The part of the interface that is the same in every kernel.
pub(crate) fn shared_declarations() -> String {
    let mut text = String::new();
    for (name, value) in abi::CONSTANTS {
        text += &format!("const {name} = {value}u;\n\n");
    }
    text += &structure("Span", abi::SPAN_MEMBERS.iter().map(|name| (name, Type::U32)));
    let (spans, status) = (abi::SPANS_BINDING, abi::STATUS_BINDING);
    text += &binding(spans, "uniform", "spans", format_args!("array<Span, {MAX_SPANS}>"));
    text += "\n";
    text + &storage_binding(status, &"status".into(), Access::Atomic)
}

/// All that was generated, as paragraphs.
pub(crate) fn program(program: &Program) -> String {
    let mut text = String::new();
    if !program.parameters.is_empty() {
        text += &structure("Parameters", program.parameters.iter().map(|(name, ty)| (name, *ty)));
        text += &binding(abi::PARAMETERS_BINDING, "uniform", "parameters", "Parameters");
    }
    for (index, (name, access)) in (abi::FIRST_MEMORY_BINDING..).zip(&program.bindings) {
        text += &storage_binding(index, name, *access);
    }
    text += "\n";
    for (name, ty) in &program.privates {
        text += &format!("var<private> {name}: {ty};\n");
    }
    if let Some((name, words)) = &program.tile_table {
        text += &format!("var<workgroup> {name}: array<atomic<u32>, {words}>;\n");
    }
    for function in &program.functions {
        text += &format!("\n{function}");
    }
    text
}

fn structure(name: &str, members: impl Iterator<Item = (impl Display, Type)>) -> String {
    let members: String = members.map(|(name, ty)| format!("    {name}: {ty},\n")).collect();
    format!("struct {name} {{\n{members}}}\n\n")
}

fn binding(index: u32, space: &str, name: impl Display, ty: impl Display) -> String {
    format!("@group(0) @binding({index}) var<{space}> {name}: {ty};\n")
}

fn storage_binding(index: u32, name: &Symbol, access: Access) -> String {
    match access {
        Access::Read => binding(index, "storage", name, "array<u32>"),
        Access::Write => binding(index, "storage, read_write", name, "array<u32>"),
        Access::Atomic => binding(index, "storage, read_write", name, "array<atomic<u32>>"),
    }
}

/// The ASCII letters and digits of `text`, with `gap` between their runs.
fn clean(text: &str, gap: &str) -> String {
    let runs = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty());
    runs.collect::<Vec<_>>().join(gap)
}

impl Display for Symbol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Symbol::Fixed(name) => f.write_str(name),
            Symbol::Within(owner, name) => write!(f, "{owner}_{name}"),
            // No keyword and no name in a block is a lower-case word with a `_n` number.
            Symbol::Fresh(hint, number) => {
                let mut hint = clean(hint, "_").to_lowercase();
                hint.truncate(MAX_HINT_CHARS);
                let starts_well = hint.starts_with(|c: char| c.is_ascii_lowercase());
                write!(f, "{}{hint}_n{number}", if starts_well { "" } else { "c" })
            }
        }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Type::Bool => "bool",
            Type::U32 => "u32",
            Type::I32 => "i32",
            Type::U64 => "u64",
            Type::I64 => "i64",
            Type::Wide => "Wide",
            Type::Format => "Format",
            Type::Exact => "ExactTerm",
            Type::Text(_) => "Text",
            Type::Quad => "vec4<u32>",
            Type::Words(count) => return write!(f, "array<u32, {count}>"),
        })
    }
}

impl Display for Operator {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Operator::Add => "+",
            Operator::Subtract => "-",
            Operator::Multiply => "*",
            Operator::Divide => "/",
            // Also for Bools: the short-circuit forms would be branches.
            Operator::And => "&",
            Operator::Or => "|",
            Operator::Xor => "^",
            Operator::ShiftLeft => "<<",
            Operator::ShiftRight => ">>",
            Operator::Equal => "==",
            Operator::NotEqual => "!=",
            Operator::Less => "<",
            Operator::LessOrEqual => "<=",
        })
    }
}

/// A term within another, in brackets where it needs them.
struct Operand<'a>(&'a Term);

impl Display for Operand<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self.0.node {
            Node::Binary(..) => write!(f, "({})", self.0),
            _ => self.0.fmt(f),
        }
    }
}

struct Arguments<'a>(&'a [Term]);

impl Display for Arguments<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('(')?;
        for (index, term) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { ", " })?;
            match *term.node {
                // Bare, `a < b, c > d` would read as a template list.
                Node::Binary(Operator::Less, ..) => Operand(term).fmt(f)?,
                _ => term.fmt(f)?,
            }
        }
        f.write_char(')')
    }
}

impl Display for Term {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &*self.node {
            Node::Name(name) => name.fmt(f),
            Node::Parameter(name) => write!(f, "parameters.{name}"),
            Node::Constant(truth) if self.ty == Type::Bool => (*truth != 0).fmt(f),
            Node::Constant(number) => write!(f, "{number}u"),
            Node::Not(term) => write!(f, "!{}", Operand(term)),
            Node::Binary(operator, left, right) => {
                write!(f, "{} {operator} {}", Operand(left), Operand(right))
            }
            Node::Call(name, args) => write!(f, "{name}{}", Arguments(args)),
            Node::Construct(args) => write!(f, "{}{}", self.ty, Arguments(args)),
            Node::Member(term, name) => write!(f, "{}.{name}", Operand(term)),
        }
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let arguments: Vec<_> = self.arguments.iter().map(|name| format!("{name}: u32")).collect();
        write!(f, "fn {}({}) ", self.name, arguments.join(", "))?;
        if let Some(ty) = self.returns {
            write!(f, "-> {ty} ")?;
        }
        body(f, &self.body, 0)
    }
}

fn body(f: &mut Formatter<'_>, statements: &[Statement], indent: usize) -> fmt::Result {
    if statements.is_empty() {
        return writeln!(f, "{{}}");
    }
    writeln!(f, "{{")?;
    for statement in statements {
        write!(f, "{:indent$}    ", "")?;
        match statement {
            Statement::Comment(text) => writeln!(f, "// {}", clean(text, " "))?,
            Statement::Let(name, term) => writeln!(f, "let {name} = {term};")?,
            Statement::Assign(place, term) => writeln!(f, "{place} = {term};")?,
            Statement::Increase(place, term) => writeln!(f, "{place} += {term};")?,
            Statement::Call(name, args) => writeln!(f, "{name}{};", Arguments(args))?,
            Statement::Return(Some(term)) => writeln!(f, "return {term};")?,
            Statement::Return(None) => writeln!(f, "return;")?,
            Statement::If(condition, statements) => {
                write!(f, "if {condition} ")?;
                body(f, statements, indent + 4)?;
            }
        }
    }
    writeln!(f, "{:indent$}}}", "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_makes_a_safe_name() {
        let name = |hint: &str| Symbol::Fresh(hint.into(), 7).to_string();
        assert_eq!(name("l_shipdate"), "l_shipdate_n7");
        assert_eq!(name("SUM(x) */ }\nfn main"), "sum_x_fn_main_n7");
        assert_eq!(name("__2é"), "c2_n7");
        assert_eq!(name(""), "c_n7");
    }
}
