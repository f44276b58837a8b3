//! The hashes by which rows are partitioned, whichever device then works on them.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;

use super::{KeyCodec, KeyColumn, hash_keys};
use crate::Result;
use crate::cpu::data::{Batch, Mask, Vector};
use crate::cpu::expr::Program;
use crate::plan::{Expr, Field, JoinKey, Var};

pub struct KeyHasher {
    keys: Vec<Program>,
    /// The columns that they read.
    read: Vec<Var>,
    codec: KeyCodec,
}

impl KeyHasher {
    /// For the probe side and the build side. A key with a NULL hashes to anything.
    pub fn of_join(keys: &[JoinKey]) -> Result<[KeyHasher; 2]> {
        let side = |pick: fn(&JoinKey) -> &Expr| {
            let columns = keys.iter().map(|key| KeyColumn::of_pair(&key.probe, &key.build));
            KeyHasher::new(keys.iter().map(pick).collect(), columns.collect())
        };
        Ok([side(|key| &key.probe)?, side(|key| &key.build)?])
    }

    /// NULLs hash alike.
    pub fn of_group(keys: &[Expr]) -> Result<KeyHasher> {
        KeyHasher::new(keys.iter().collect(), keys.iter().map(KeyColumn::of_group).collect())
    }

    fn new(keys: Vec<&Expr>, columns: Vec<KeyColumn>) -> Result<KeyHasher> {
        let mut read = Vec::new();
        keys.iter().for_each(|key| key.for_each_var(&mut |var| read.push(var)));
        Ok(KeyHasher { keys: Program::all(keys)?, read, codec: KeyCodec::new(columns)? })
    }

    /// Each row's hash, and the first row that has a NULL in its key.
    pub fn hash(&self, fields: &[Field], rows: &RecordBatch) -> Result<(Vec<u64>, Option<usize>)> {
        let mut batch = Batch::new(rows.num_rows());
        for (field, array) in fields.iter().zip(rows.columns()) {
            if self.read.contains(&field.var) {
                batch.add(field.var, Arc::new(Vector::from_carrier(array)));
            }
        }
        let columns = Program::run_all(&self.keys, &mut batch)?;
        let valid = Mask::common(columns.iter().map(|column| column.valid.as_ref()));
        let null_row = valid.and_then(|valid| Some(*valid.not().rows().first()? as usize));
        Ok((hash_keys(&*self.codec.encode(&columns, batch.rows())?).to_vec(), null_row))
    }
}
