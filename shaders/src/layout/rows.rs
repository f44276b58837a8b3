//! Plain rows, end to end: what passes between kernels, to and from the host, and fills a join's
//! table. One binding holds all their columns, and reading one row touches one place.

use crate::{Class, Expr, Field, Memory, Op, Store};

#[derive(Clone, Debug)]
pub struct RowLayout {
    pub columns: Vec<Column>,
    /// The words of a row, which may be none.
    pub stride: u32,
    group_len: usize,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub field: Field,
    /// Where its words start, least significant first. A Bool is 0 or 1; a text is its
    /// length in bytes, then its bytes.
    pub offset: u32,
    /// The word and the bit that is set unless the value is NULL.
    pub validity: Option<(u32, u32)>,
}

impl RowLayout {
    pub fn new(fields: &[Field]) -> RowLayout {
        RowLayout::in_groups(fields, u32::BITS as usize)
    }

    /// No word is shared between groups of `group_len` columns, so each can have its own kernel.
    pub fn in_groups(fields: &[Field], group_len: usize) -> RowLayout {
        let (mut columns, mut stride) = (Vec::new(), 0);
        for group in fields.chunks(group_len.min(u32::BITS as usize)) {
            let validity_word = stride + group.iter().map(|field| field.class.words()).sum::<u32>();
            let mut bits = 0..;
            for field in group {
                let validity = field.nullable.then(|| bits.next()).flatten();
                let validity = validity.map(|bit| (validity_word, bit));
                columns.push(Column { field: field.clone(), offset: stride, validity });
                stride += field.class.words();
            }
            stride += u32::from(bits.start > 0);
        }
        RowLayout { columns, stride, group_len: group_len.min(u32::BITS as usize) }
    }

    pub fn fields(&self) -> Vec<Field> {
        self.columns.iter().map(|column| column.field.clone()).collect()
    }

    /// Defines each column as that of row `row`, which should be a column or the position.
    pub fn load(&self, memory: &Memory, row: &Expr) -> Vec<(Field, Expr)> {
        let word = |offset, class| {
            let load = Op::Load { memory: memory.clone(), stride: self.stride, offset };
            Expr::new(load, [row.clone()], class)
        };
        let define = |column: &Column| {
            let mut value = word(column.offset, column.field.class);
            if let Some((offset, bit)) = column.validity {
                value =
                    value.only_if(Expr::new(Op::Bit(bit), [word(offset, Class::I32)], Class::Bool));
            }
            (Field { nullable: value.nullable, ..column.field.clone() }, value)
        };
        self.columns.iter().map(define).collect()
    }

    pub fn store(&self, memory: &Memory) -> Store {
        let values = self.columns.chunks(self.group_len).flat_map(stored).collect();
        Store { memory: memory.clone(), stride: self.stride, values }
    }

    /// What stores each group on its own.
    pub fn store_groups(&self, memory: &Memory) -> impl Iterator<Item = Store> {
        let store =
            |group| Store { memory: memory.clone(), stride: self.stride, values: stored(group) };
        self.columns.chunks(self.group_len).map(store)
    }
}

fn stored(group: &[Column]) -> Vec<(u32, Expr)> {
    let mut values: Vec<_> =
        group.iter().map(|column| (column.offset, column.field.expr())).collect();
    if let Some((offset, _)) = group.iter().find_map(|column| column.validity) {
        let nullable = group.iter().filter(|column| column.validity.is_some());
        let bits = nullable.map(|column| column.field.expr().is_not_null());
        values.push((offset, Expr::new(Op::Bits, bits, Class::I32)));
    }
    values
}
