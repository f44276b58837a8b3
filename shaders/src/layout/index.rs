//! A join's index: from a key to a *slot*, a small number that no other key has.
//!
//! What a slot leads to (a row of payload, or a run of rows) is kept apart, so a probe that
//! misses touches only the index.

use super::KeyCode;
use crate::{Class, Expr, Field, Mark, Memory, Op, Sink, Step};

#[derive(Clone, Debug)]
pub struct JoinIndex {
    pub memory: Memory,
    /// None of them is nullable.
    pub keys: Vec<KeyCode>,
    pub addressing: Addressing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// A bitmap of one key's codes. The code is the slot.
    Direct,
    /// The same bitmap, then the count of bits before each of its words. The slot is the key's
    /// rank, so slots are dense however sparse the keys.
    Ranked { ranks_word: u32 },
    /// A hash table of keys alone.
    Hashed { slots: u32 },
}

/// The result of looking a row's key up.
#[derive(Clone, Debug)]
pub struct Located {
    /// True if the index has the key; otherwise false or NULL.
    pub found: Expr,
    /// For rows that are known to be found.
    pub slot: Expr,
    pub slot_or_null: Expr,
}

impl JoinIndex {
    /// Has `step` add its rows' `keys` to the index, and returns the sink that must follow it. A
    /// bitmap needs none, and takes NULL keys too; a hash table must not be given any.
    pub fn add(&self, step: &mut Step, keys: &[Field]) -> Sink {
        let mut codes = self.codes(step, keys, KeyCode::encode);
        let memory = self.memory.clone();
        if let Addressing::Hashed { slots } = self.addressing {
            return Sink::Insert { memory, slots, digits: self.digits(codes) };
        }
        step.marks.push(Mark { memory, member: codes.remove(0), counted: true });
        Sink::Discard
    }

    /// Looks up `keys`, which may have any values. `step` gets what that needs defined.
    pub fn locate(&self, step: &mut Step, keys: &[Field]) -> Located {
        let mut codes = self.codes(step, keys, KeyCode::encode_if_within);
        let memory = || self.memory.clone();
        if let Addressing::Hashed { slots } = self.addressing {
            let find =
                Expr::new(Op::Find { memory: memory(), slots }, self.digits(codes), Class::I32);
            let slot = step.define("slot", find).expr();
            let (found, sure) = (slot.clone().is_not_null(), slot.clone().never_null());
            return Located { found, slot: sure, slot_or_null: slot };
        }
        let code = codes.remove(0);
        let slot = |code: Expr| match self.addressing {
            Addressing::Ranked { ranks_word } => {
                Expr::new(Op::Rank { memory: memory(), ranks_word }, [code], Class::I32)
            }
            _ => code.convert(Class::I32),
        };
        let found = Expr::new(Op::Contains(memory()), [code.clone()], Class::Bool);
        let found = step.define("found", found).expr();
        let slot_or_null = step.define("slot", slot(code.clone()).only_if(found.clone())).expr();
        Located { found, slot: step.define("slot", slot(code.never_null())).expr(), slot_or_null }
    }

    fn codes(
        &self,
        step: &mut Step,
        keys: &[Field],
        encode: fn(KeyCode, Expr) -> Expr,
    ) -> Vec<Expr> {
        let code =
            |(code, key): (&KeyCode, &Field)| step.define("code", encode(*code, key.expr())).expr();
        self.keys.iter().zip(keys).map(code).collect()
    }

    fn digits(&self, codes: Vec<Expr>) -> Vec<Expr> {
        self.keys.iter().zip(codes).flat_map(|(key, code)| key.digits(code)).collect()
    }
}
