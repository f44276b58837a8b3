//! The small typed tree that the generator builds and the printer reads.
//!
//! It has no loops: those are hand-written, in blocks.

use std::sync::Arc;

use crate::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Bool,
    U32,
    I32,
    U64,
    I64,
    Wide,
    /// `vec4<u32>`.
    Quad,
    Words(u32),
    /// Describes a kind of float.
    Format,
    /// What an exact sum adds.
    Exact,
    /// A view of the memory that has this place among the builder's heaps.
    Text(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Symbol {
    /// A name that WGSL or a block declares.
    Fixed(&'static str),
    /// A hint, which may be any text, and a number that is unique in the program.
    Fresh(Arc<str>, u32),
    /// A name that a block declares for one of its instances.
    Within(Arc<Symbol>, &'static str),
}

/// A WGSL expression.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub ty: Type,
    pub node: Arc<Node>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    Name(Symbol),
    Parameter(Symbol),
    /// A Bool or a U32.
    Constant(u32),
    Not(Term),
    Binary(Operator, Term, Term),
    Call(Symbol, Vec<Term>),
    /// The term's type, applied to these. With none, its zero.
    Construct(Vec<Term>),
    Member(Term, &'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Statement {
    Comment(String),
    Let(Symbol, Term),
    Assign(Term, Term),
    Increase(Term, Term),
    Call(Symbol, Vec<Term>),
    If(Term, Vec<Statement>),
    Return(Option<Term>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub name: Symbol,
    /// All are U32s.
    pub arguments: Vec<&'static str>,
    pub returns: Option<Type>,
    pub body: Vec<Statement>,
}

impl From<Class> for Type {
    fn from(class: Class) -> Type {
        match class {
            Class::Bool => Type::Bool,
            Class::I32 => Type::I32,
            Class::I64 => Type::I64,
            Class::I128 => Type::Wide,
            Class::Text(_) => Type::Text(0),
        }
    }
}

impl From<&'static str> for Symbol {
    fn from(name: &'static str) -> Symbol {
        Symbol::Fixed(name)
    }
}

impl From<u32> for Term {
    fn from(number: u32) -> Term {
        Term::new(Type::U32, Node::Constant(number))
    }
}

impl From<bool> for Term {
    fn from(truth: bool) -> Term {
        Term::new(Type::Bool, Node::Constant(truth.into()))
    }
}

impl From<&Term> for Term {
    fn from(term: &Term) -> Term {
        term.clone()
    }
}

impl Symbol {
    pub fn within(&self, name: &'static str) -> Symbol {
        Symbol::Within(Arc::new(self.clone()), name)
    }
}

impl Term {
    pub fn new(ty: Type, node: Node) -> Term {
        Term { ty, node: Arc::new(node) }
    }

    pub fn named(ty: Type, name: impl Into<Symbol>) -> Term {
        Term::new(ty, Node::Name(name.into()))
    }

    pub fn call(ty: Type, name: impl Into<Symbol>, args: impl Into<Vec<Term>>) -> Term {
        Term::new(ty, Node::Call(name.into(), args.into()))
    }

    pub fn construct(ty: Type, args: impl Into<Vec<Term>>) -> Term {
        Term::new(ty, Node::Construct(args.into()))
    }

    pub fn zero(ty: Type) -> Term {
        match ty {
            Type::Bool | Type::U32 => Term::new(ty, Node::Constant(0)),
            _ => Term::construct(ty, []),
        }
    }

    pub fn constant(&self) -> Option<u32> {
        match *self.node {
            Node::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub fn is_true(&self) -> bool {
        self.constant() == Some(1)
    }

    pub fn member(&self, ty: Type, name: &'static str) -> Term {
        Term::new(ty, Node::Member(self.clone(), name))
    }

    pub fn binary(&self, operator: Operator, other: impl Into<Term>) -> Term {
        use Operator::{Equal, Less, LessOrEqual, NotEqual};
        let compares = matches!(operator, Equal | NotEqual | Less | LessOrEqual);
        let ty = if compares { Type::Bool } else { self.ty };
        Term::new(ty, Node::Binary(operator, self.clone(), other.into()))
    }

    pub fn plus(&self, other: impl Into<Term>) -> Term {
        let other = other.into();
        match (self.constant(), other.constant()) {
            (Some(left), Some(right)) => (left + right).into(),
            (_, Some(0)) => self.clone(),
            _ if self.ty == Type::Wide => Term::call(Type::Wide, "wide_add", [self.into(), other]),
            _ => self.binary(Operator::Add, other),
        }
    }

    pub fn times(&self, other: impl Into<Term>) -> Term {
        let other = other.into();
        match (self.constant(), other.constant()) {
            (Some(left), Some(right)) => (left * right).into(),
            (_, Some(1)) => self.clone(),
            _ if self.ty == Type::Wide => {
                Term::call(Type::Wide, "wide_multiply", [self.into(), other])
            }
            _ => self.binary(Operator::Multiply, other),
        }
    }

    pub fn minus(&self, other: impl Into<Term>) -> Term {
        match self.ty {
            Type::Wide => Term::call(Type::Wide, "wide_subtract", [self.into(), other.into()]),
            _ => self.binary(Operator::Subtract, other),
        }
    }

    pub fn equals(&self, other: impl Into<Term>) -> Term {
        match self.ty {
            Type::Wide => Term::call(Type::Bool, "wide_equal", [self.into(), other.into()]),
            _ => self.binary(Operator::Equal, other),
        }
    }

    pub fn less(&self, other: impl Into<Term>) -> Term {
        match self.ty {
            Type::Wide => Term::call(Type::Bool, "wide_less", [self.into(), other.into()]),
            _ => self.binary(Operator::Less, other),
        }
    }

    pub fn and(&self, other: &Term) -> Term {
        match (self.constant(), other.constant()) {
            (Some(0), _) | (_, Some(1)) => self.clone(),
            (Some(_), _) | (_, Some(_)) => other.clone(),
            _ if self == other => self.clone(),
            _ => self.binary(Operator::And, other),
        }
    }

    pub fn or(&self, other: &Term) -> Term {
        match (self.constant(), other.constant()) {
            (Some(1), _) | (_, Some(0)) => self.clone(),
            (Some(_), _) | (_, Some(_)) => other.clone(),
            _ => self.binary(Operator::Or, other),
        }
    }

    pub fn not(&self) -> Term {
        match &*self.node {
            Node::Constant(truth) => (*truth == 0).into(),
            Node::Not(inner) => inner.clone(),
            Node::Binary(Operator::Equal, left, right) => left.binary(Operator::NotEqual, right),
            Node::Binary(Operator::NotEqual, left, right) => left.binary(Operator::Equal, right),
            Node::Binary(Operator::Less, left, right) => right.binary(Operator::LessOrEqual, left),
            _ => Term::new(Type::Bool, Node::Not(self.clone())),
        }
    }

    /// `then` where this is true.
    pub fn choose(&self, then: &Term, otherwise: &Term) -> Term {
        match self.constant() {
            Some(0) => otherwise.clone(),
            Some(_) => then.clone(),
            None if then == otherwise => then.clone(),
            None => Term::call(then.ty, "select", [otherwise.into(), then.into(), self.into()]),
        }
    }

    /// The same number in another type: extended as its own type is signed or not, or cut.
    pub fn to(&self, ty: impl Into<Type>) -> Term {
        let ty = ty.into();
        match (self.ty, ty) {
            (from, to) if from == to => self.clone(),
            (Type::Text(_), Type::Text(_)) => self.clone(),
            (_, Type::Bool) => self.equals(Term::zero(self.ty)).not(),
            (Type::U32 | Type::U64, Type::Wide) => {
                Term::construct(ty, [self.to(Type::U64), Term::zero(Type::U64)])
            }
            (_, Type::Wide) => Term::call(ty, "wide_from", [self.to(Type::I64)]),
            (Type::Wide, _) => self.member(Type::U64, "x").to(ty),
            // Backends differ on a conversion that changes both width and sign.
            (Type::U32, Type::I64) | (Type::I64, Type::U32) => self.to(Type::U64).to(ty),
            (Type::I32, Type::U64) => self.to(Type::I64).to(ty),
            (Type::U64, Type::I32) => self.to(Type::U32).to(ty),
            _ => Term::construct(ty, [self.clone()]),
        }
    }

    /// Its words, least significant first.
    pub fn words(&self) -> Vec<Term> {
        match self.ty {
            Type::Wide => ["x", "y"].map(|half| self.member(Type::U64, half).words()).concat(),
            Type::I64 | Type::U64 => {
                vec![self.to(Type::U32), Term::call(Type::U32, "high_word", [self.to(Type::U64)])]
            }
            _ => vec![self.to(Type::U32)],
        }
    }

    /// The value of `class` whose low words these are. The others are zero.
    pub fn from_words(class: Class, words: &[Term]) -> Term {
        let half = |words: &[Term]| match words {
            [] => Term::zero(Type::U64),
            [low] => low.to(Type::U64),
            [low, high, ..] => Term::call(Type::U64, "join_words", [low.into(), high.into()]),
        };
        match class {
            Class::Bool | Class::I32 => words[0].to(class),
            Class::I64 => half(words).to(class),
            Class::Text(_) => unreachable!("a text is not held in words of its own"),
            Class::I128 => {
                Term::construct(Type::Wide, [half(words), half(words.get(2..).unwrap_or(&[]))])
            }
        }
    }
}
