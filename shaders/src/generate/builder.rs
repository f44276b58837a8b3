//! A kernel under construction: its names, parameters, bindings and functions.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use crate::link::{Block, Instance};
use crate::tree::{Function, Node, Statement, Symbol, Term, Type};
use crate::{Access, Kernel, Memory, Program};

#[derive(Default)]
pub(crate) struct Builder {
    names: u32,
    parameters: Vec<(Symbol, Type)>,
    parameter_words: Vec<u32>,
    constants: Vec<u32>,
    constants_name: Option<Symbol>,
    memories: Vec<(Symbol, Memory, Access)>,
    privates: Vec<(Symbol, Type)>,
    tile_table: Option<(Symbol, u32)>,
    functions: Vec<Function>,
    instances: Vec<Instance>,
    /// The body being written.
    body: Vec<Statement>,
    /// The terms that a `let` in scope already holds.
    bound: HashMap<Term, Term>,
    /// The memories that texts are views of.
    pub(super) heaps: Vec<Symbol>,
    pub rounds: u32,
    pub turns_per_row: u32,
}

/// The body that was being written when an inner one began.
pub(crate) struct Outer(Vec<Statement>, HashMap<Term, Term>);

impl Builder {
    pub fn fresh(&mut self, hint: impl Into<Arc<str>>) -> Symbol {
        self.names += 1;
        Symbol::Fresh(hint.into(), self.names)
    }

    pub fn push(&mut self, statement: Statement) {
        self.body.push(statement);
    }

    pub fn call(&mut self, name: impl Into<Symbol>, args: impl Into<Vec<Term>>) {
        self.push(Statement::Call(name.into(), args.into()));
    }

    /// Names a term that has no effect, unless it is simple or already has a name.
    pub fn bind(&mut self, hint: &str, term: Term) -> Term {
        if matches!(*term.node, Node::Name(_) | Node::Parameter(_) | Node::Constant(_)) {
            return term;
        }
        if let Some(known) = self.bound.get(&term) {
            return known.clone();
        }
        let name = self.evaluate(hint, term.clone());
        self.bound.insert(term, name.clone());
        name
    }

    /// Computes a term here, whatever came before.
    pub fn evaluate(&mut self, hint: &str, term: Term) -> Term {
        let (name, ty) = (self.fresh(hint), term.ty);
        self.push(Statement::Let(name.clone(), term));
        Term::named(ty, name)
    }

    /// Starts a body that sees the names of the current one.
    pub fn open(&mut self) -> Outer {
        Outer(mem::take(&mut self.body), self.bound.clone())
    }

    fn close(&mut self, outer: Outer) -> Vec<Statement> {
        self.bound = outer.1;
        mem::replace(&mut self.body, outer.0)
    }

    pub fn close_if(&mut self, outer: Outer, condition: Term) {
        let body = self.close(outer);
        if condition.is_true() {
            self.body.extend(body);
        } else if !body.is_empty() {
            self.push(Statement::If(condition, body));
        }
    }

    /// Runs what `write` writes only where `condition` holds.
    pub fn when(&mut self, condition: Term, write: impl FnOnce(&mut Builder)) {
        let outer = self.open();
        write(self);
        self.close_if(outer, condition);
    }

    pub fn open_function(&mut self) -> Outer {
        Outer(mem::take(&mut self.body), mem::take(&mut self.bound))
    }

    pub fn close_function(
        &mut self,
        outer: Outer,
        name: Symbol,
        arguments: &[&'static str],
        returns: Option<Type>,
    ) {
        let body = self.close(outer);
        self.functions.push(Function { name, arguments: arguments.to_vec(), returns, body });
    }

    /// Adds a function that returns nothing.
    pub fn procedure(
        &mut self,
        name: Symbol,
        arguments: &[&'static str],
        write: impl FnOnce(&mut Builder),
    ) {
        let outer = self.open_function();
        write(self);
        self.close_function(outer, name, arguments, None);
    }

    /// A variable of each invocation, which starts as zero.
    pub fn private(&mut self, hint: &str, ty: Type) -> Term {
        let name = self.fresh(hint);
        self.privates.push((name.clone(), ty));
        Term::named(ty, name)
    }

    /// An array of each invocation, which blocks reach as they do a binding.
    pub fn private_memory(&mut self, hint: &str, ty: Type) -> Symbol {
        let name = self.fresh(hint);
        self.privates.push((name.clone(), ty));
        self.instantiate(Instance::new(Block::Memory, &name));
        name
    }

    pub fn tile_table(&mut self, words: u32) -> Symbol {
        let name = self.fresh("tile_groups");
        self.tile_table = Some((name.clone(), words));
        self.instantiate(Instance::new(Block::MemoryAtomic, &name));
        name
    }

    /// A value that travels as data. Equal values never share a parameter, or the text would
    /// depend on them.
    pub fn parameter(&mut self, hint: &str, ty: Type, value: i128) -> Term {
        if ty == Type::Bool {
            return self.parameter(hint, Type::U32, value).to(Type::Bool);
        }
        let name = self.fresh(hint);
        self.add_parameter(name.clone(), ty, value);
        Term::new(ty, Node::Parameter(name))
    }

    /// A parameter that a hand-written kernel knows by name.
    pub fn fixed_parameter(&mut self, name: &'static str, value: u32) {
        self.add_parameter(name.into(), Type::U32, value.into());
    }

    fn add_parameter(&mut self, name: Symbol, ty: Type, value: i128) {
        let words = match ty {
            Type::Wide => 4,
            Type::I64 | Type::U64 => 2,
            _ => 1,
        };
        // WGSL aligns each of these types to its size.
        self.parameter_words.resize(self.parameter_words.len().next_multiple_of(words), 0);
        self.parameter_words.extend((0..words).map(|word| (value >> (32 * word)) as u32));
        self.parameters.push((name, ty));
    }

    /// Adds at least one word to the constants, and returns the parameter that says where.
    pub fn add_constants(&mut self, words: impl IntoIterator<Item = u32>) -> Term {
        let start = self.constants.len();
        self.constants.extend(words);
        self.parameter("start", Type::U32, start as i128)
    }

    pub fn constants(&mut self) -> Symbol {
        self.constants_name.get_or_insert("constants".into()).clone()
    }

    /// The name under which blocks reach `memory`.
    pub fn memory(&mut self, memory: &Memory, access: Access) -> Symbol {
        if let Some(known) = self.memories.iter_mut().find(|known| known.1 == *memory) {
            known.2 = known.2.max(access);
            return known.0.clone();
        }
        let name = self.fresh(memory.name().clone());
        self.bind_as(name.clone(), memory, access);
        name
    }

    pub fn bind_as(&mut self, name: Symbol, memory: &Memory, access: Access) {
        self.memories.push((name, memory.clone(), access));
    }

    pub fn instantiate(&mut self, instance: Instance) {
        if !self.instances.contains(&instance) {
            self.instances.push(instance);
        }
    }

    /// The item `name` of the copy of `block` for `owner`.
    pub fn item(&mut self, block: Block, owner: &Symbol, name: &'static str) -> Symbol {
        self.instantiate(Instance::new(block, owner));
        owner.within(name)
    }

    /// The item `name` of the hash table in `owner`, whose keys have this many digits.
    pub fn hash_item(&mut self, owner: &Symbol, digits: usize, name: &'static str) -> Symbol {
        let numbers = vec![("DIGITS", digits as u32)];
        self.instantiate(Instance { numbers, ..Instance::new(Block::HashTable, owner) });
        owner.within(name)
    }

    /// The item `name` of the block that takes words from `source` to `target`.
    pub fn transfer_item(
        &mut self,
        source: &Symbol,
        target: &Symbol,
        name: &'static str,
    ) -> Symbol {
        let (owner, names) =
            (self.fresh("words"), vec![("SOURCE", source.clone()), ("TARGET", target.clone())]);
        self.instantiate(Instance { names, ..Instance::new(Block::MemoryPair, &owner) });
        owner.within(name)
    }

    /// The bindings, in order, behind a name that stands for this many pieces of `memory`.
    fn split(&mut self, name: Symbol, memory: &Memory, pieces: u32) -> Vec<Symbol> {
        if pieces == 1 {
            return vec![name];
        }
        let [head, tail] = [(); 2].map(|()| self.fresh(memory.name().clone()));
        self.instances.push(Instance {
            names: vec![("HEAD", head.clone()), ("TAIL", tail.clone())],
            numbers: vec![("SIZE", pieces / 2 * memory.piece_words())],
            ..Instance::new(Block::MemorySplit, &name)
        });
        [self.split(head, memory, pieces / 2), self.split(tail, memory, pieces - pieces / 2)]
            .concat()
    }

    pub fn finish(mut self, entry: Block) -> Kernel {
        let (mut bindings, mut memories) = (Vec::new(), Vec::new());
        for (name, memory, access) in mem::take(&mut self.memories) {
            let pieces = self.split(name, &memory, memory.pieces() as u32);
            bindings.extend(pieces.into_iter().map(|piece| (piece, access)));
            memories.push(memory);
        }
        bindings.extend(self.constants_name.map(|name| (name, Access::Read)));
        for (name, access) in &bindings {
            let block = if *access == Access::Atomic { Block::MemoryAtomic } else { Block::Memory };
            self.instances.push(Instance::new(block, name));
        }
        let Builder { parameters, privates, tile_table, functions, instances, .. } = self;
        Kernel {
            program: Program {
                entry,
                parameters,
                bindings,
                privates,
                tile_table,
                functions,
                instances,
            },
            parameters: self.parameter_words,
            memories,
            constants: self.constants,
            rounds: self.rounds.max(1),
            turns_per_row: self.turns_per_row,
        }
    }
}
