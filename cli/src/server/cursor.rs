//! A result, as far as it has been sent.

use penstock::Rows;
use penstock::arrow::array::RecordBatch;
use penstock::arrow::datatypes::{Schema, SchemaRef};

use super::clients::Activity;
use super::encode::{Encoder, Style};
use super::failure::Result;
use super::outbox::Outbox;

pub struct Cursor {
    pub schema: SchemaRef,
    pub command: String,
    pub is_binary: bool,
    /// How many rows are behind it.
    pub position: u64,
    rows: Rows,
    /// What is left of the last batch.
    rest: Option<RecordBatch>,
}

impl Cursor {
    pub fn new(rows: Rows, is_binary: bool) -> Box<Cursor> {
        let schema = rows.schema().cloned().unwrap_or_else(|| Schema::empty().into());
        let command = rows.command().to_owned();
        Box::new(Cursor { schema, command, is_binary, position: 0, rows, rest: None })
    }

    /// Sends up to `wanted` rows, or without a `style` passes over them. Returns how many there were.
    pub fn advance(
        &mut self,
        wanted: u64,
        style: Option<&Style>,
        outbox: &mut Outbox,
        activity: &Activity,
    ) -> Result<u64> {
        let (first, statement) = (self.position, self.rows.canceller());
        activity.during(statement.clone(), || {
            while let left @ 1.. = wanted - (self.position - first)
                && let Some(batch) = self.rest.take().map(Ok).or_else(|| self.rows.next())
            {
                let batch = batch?;
                let taken = left.min(batch.num_rows() as u64) as usize;
                if let Some(style) = style {
                    let encoder = Encoder::new(&batch, style)?;
                    for row in 0..taken {
                        encoder.push(row, outbox)?;
                        if outbox.is_full() {
                            outbox.flush_for(&statement)?;
                        }
                    }
                }
                self.position += taken as u64;
                self.rest = (taken < batch.num_rows())
                    .then(|| batch.slice(taken, batch.num_rows() - taken));
            }
            Ok(self.position - first)
        })
    }
}
