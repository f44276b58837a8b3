//! A text key, as integer keys: its length, then its bytes in pieces. Tables know only those, so
//! equal keys are equal texts, whatever their hashes.

use super::Argument;
use crate::{Class, Expr, Field, Op, Range, Step, TextOp};

/// The most bytes that two digits hold, with room for NULL.
pub const PIECE_BYTES: u32 = 7;

/// Has `step` split `text` into keys, for a table of texts of up to `words` words. A longer text
/// gets a length outside its key's range.
pub fn text_keys(step: &mut Step, text: &Field, words: u16) -> Vec<Argument> {
    let bytes = 4 * u32::from(words);
    let mut key = |op, max: i128, class| {
        let field = step.define("piece", Expr::new(Op::Text(op), [text.expr()], class));
        Argument { field, range: Range { min: 0, max } }
    };
    let mut keys = vec![key(TextOp::Bytes, bytes.into(), Class::I32)];
    for index in 0..bytes.div_ceil(PIECE_BYTES) {
        let max = (1 << (8 * PIECE_BYTES.min(bytes - index * PIECE_BYTES))) - 1;
        keys.push(key(TextOp::Piece(index), max, Class::I64));
    }
    keys
}

/// The text that was split into `keys`.
pub fn text_from_keys(keys: &[Argument], class: Class) -> Expr {
    Expr::new(Op::Text(TextOp::FromPieces), keys.iter().map(|key| key.field.expr()), class)
}
