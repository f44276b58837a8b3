//! COPY FROM STDIN and TO STDOUT. The engine reads and prints text and CSV; binary is done here.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures::executor::block_on;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use penstock::arrow::array::RecordBatch;
use penstock::arrow::datatypes::SchemaRef;
use penstock::postgres::type_of;
use penstock::{CopyFormat, CopyInput, CopyTarget, Rows};
use pgwire::messages::PgWireFrontendMessage as Front;
use pgwire::messages::copy::{
    CopyDone, CopyInResponse, CopyOutResponse, MESSAGE_TYPE_BYTE_COPY_DATA as COPY_DATA,
};

use super::cursor::Cursor;
use super::decode;
use super::encode::Style;
use super::failure::{Failure, Result, code};
use super::inbox::{Inbox, Incoming};
use super::portal::Prepared;
use super::session::Session;

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// Binary rows are decoded this many bytes at a time.
const BATCH_BYTES: usize = 512 << 10;
const MAX_ROW_BYTES: usize = 128 << 20;

impl Session<'_> {
    /// Returns how many rows it sent. Each has a message of its own, which clients rely on.
    pub fn copy_out(&mut self, rows: Rows) -> Result<u64> {
        let format = rows.copy_format().cloned().unwrap_or(CopyFormat::Binary);
        let mut cursor = Cursor::new(rows, false);
        let (is_binary, columns) =
            (matches!(format, CopyFormat::Binary), cursor.schema.fields().len());
        let formats = vec![is_binary.into(); columns];
        self.outbox.push(CopyOutResponse::new(is_binary.into(), columns as i16, formats))?;
        let style = match &format {
            CopyFormat::Text { printer, has_header } => {
                if *has_header {
                    self.outbox.frame(COPY_DATA, |out| Ok(printer.header(&cursor.schema, out)?))?;
                }
                Style::CopyText(printer)
            }
            // As in PostgreSQL, the start shares a message with what follows it. It has no flags
            // and no extension.
            CopyFormat::Binary => Style::CopyBinary([SIGNATURE, &[0; 8]].concat().into()),
        };
        let sent = cursor.advance(u64::MAX, Some(&style), self.outbox, &self.activity)?;
        if let Style::CopyBinary(start) = style {
            let last = [&start.take()[..], &(-1_i16).to_be_bytes()].concat();
            self.outbox.frame(COPY_DATA, |out| Ok(out.write_all(&last)?))?;
        }
        self.outbox.push(CopyDone::new()).map(|()| sent)
    }

    /// Returns how many rows it loaded.
    pub fn copy_in(&mut self, statement: &Prepared) -> Result<u64> {
        let target = self.description(statement)?.copy_target;
        let CopyTarget { columns, is_binary } = target
            .ok_or_else(|| Failure::new(code::FEATURE_NOT_SUPPORTED, "this COPY takes no data"))?;
        let formats = vec![is_binary.into(); columns.fields().len()];
        self.outbox.push(CopyInResponse::new(is_binary.into(), formats.len() as i16, formats))?;
        self.outbox.flush()?;
        // The Sync after an Execute was sent before the client knew of the COPY. It sends another.
        self.inbox.skip_if(|next| matches!(next, Front::Sync(_)));
        let data = Data { inbox: self.inbox.clone(), end: Arc::default() };
        let input = match is_binary {
            true => CopyInput::Batches(data.clone().batches(columns)),
            false => CopyInput::Text(data.clone().bytes()),
        };
        let (canceller, sql) = (self.connection.canceller(), &statement.sql);
        let loaded = self.activity.during(canceller, || self.connection.copy_in(sql, input));
        // A condition that no row can meet leaves the data unread.
        while loaded.is_ok() && block_on(data.next()).is_ok_and(|bytes| bytes.is_some()) {}
        data.end.lock().take().transpose()?;
        let rows = loaded.map_err(|error| Failure::within(sql, error))?;
        self.pass_notices(&rows).map(|()| rows.rows_written())
    }
}

/// The messages of one COPY, which the engine's threads take as they need them.
#[derive(Clone)]
struct Data {
    inbox: Inbox,
    /// How they ended. The engine hears only that they failed.
    end: Arc<Mutex<Option<Result<()>>>>,
}

impl Data {
    async fn next(&self) -> io::Result<Option<Bytes>> {
        while self.end.lock().is_none() {
            let end = match self.inbox.next().await {
                Some(Incoming::Message(Front::CopyData(data))) => return Ok(Some(data.data)),
                Some(Incoming::Message(Front::Flush(_) | Front::Sync(_))) => continue,
                Some(Incoming::Message(Front::CopyDone(_))) => Ok(()),
                Some(Incoming::Message(Front::CopyFail(failed))) => {
                    let message = format!("COPY from stdin failed: {}", failed.message);
                    Err(Failure::new(code::QUERY_CANCELED, message))
                }
                Some(Incoming::Unreadable(failure)) => Err(failure),
                Some(_) => {
                    Err(Failure::malformed("it is of a kind that is out of place in a COPY"))
                }
                None => Err(Failure::gone()),
            };
            *self.end.lock() = Some(end);
        }
        match &*self.end.lock() {
            Some(Err(failure)) => Err(io::Error::other(failure.message.clone())),
            _ => Ok(None),
        }
    }

    fn bytes(self) -> BoxStream<'static, io::Result<Bytes>> {
        let next = |data: Data| async { Ok(data.next().await?.map(|bytes| (bytes, data))) };
        stream::try_unfold(self, next).boxed()
    }

    fn batches(self, columns: SchemaRef) -> BoxStream<'static, io::Result<RecordBatch>> {
        let rows =
            BinaryRows { columns, pending: BytesMut::new(), is_begun: false, is_ended: false };
        let next = |(data, mut rows): (Data, BinaryRows)| async move {
            // As much again as is pending, so that a long row is looked at only a few times.
            let (wanted, mut is_last) = (BATCH_BYTES.max(2 * rows.pending.len()), false);
            while !is_last && rows.pending.len() < wanted {
                is_last = data
                    .next()
                    .await?
                    .map(|bytes| rows.pending.extend_from_slice(&bytes))
                    .is_none();
            }
            if is_last && rows.is_begun && rows.pending.is_empty() {
                return Ok(None);
            }
            match rows.take(is_last) {
                Ok(batch) => Ok(Some((batch, (data, rows)))),
                Err(failure) => {
                    *data.end.lock() = Some(Err(failure));
                    data.next().await.map(|_| None)
                }
            }
        };
        stream::try_unfold((self, rows), next).try_filter_map(|batch| async { Ok(batch) }).boxed()
    }
}

struct BinaryRows {
    columns: SchemaRef,
    pending: BytesMut,
    is_begun: bool,
    is_ended: bool,
}

impl BinaryRows {
    /// The whole rows that are pending, if there are any.
    fn take(&mut self, is_last: bool) -> Result<Option<RecordBatch>> {
        let bad =
            |what: &str| Failure::new(code::BAD_COPY_FILE_FORMAT, format!("binary COPY: {what}"));
        let (mut rest, fields) = (&self.pending[..], self.columns.fields());
        if !std::mem::replace(&mut self.is_begun, true) {
            rest = after_header(rest).ok_or_else(|| bad("the data has no header that is known"))?;
        }
        let (mut columns, mut rows) = (vec![Vec::new(); fields.len()], 0);
        while !self.is_ended
            && let Some((count, mut row)) = rest.split_first_chunk()
        {
            let count = i16::from_be_bytes(*count);
            self.is_ended = count == -1;
            if !self.is_ended {
                if count as usize != fields.len() {
                    return Err(bad(&format!("a row has {count} fields, not {}", fields.len())));
                }
                let take =
                    |column: &mut Vec<_>| decode::take_value(&mut row).map(|it| column.push(it));
                if columns.iter_mut().try_for_each(take).is_none() {
                    break;
                }
                rows += 1;
            }
            rest = row;
        }
        match rest.len() {
            1.. if self.is_ended => return Err(bad("there is data after its end")),
            1.. if is_last => return Err(bad("it ends within a row")),
            MAX_ROW_BYTES.. => return Err(bad("a row is past the limit of 128 MB")),
            _ => {}
        }
        let mut arrays = Vec::with_capacity(fields.len());
        for (field, values) in fields.iter().zip(&columns) {
            let array =
                decode::binary(&values[..rows], type_of(field.data_type()).oid).map_err(|own| {
                    Failure {
                        message: format!("column \"{}\": {}", field.name(), own.message),
                        ..own
                    }
                })?;
            arrays.push((field.name(), array));
        }
        let taken = self.pending.len() - rest.len();
        self.pending.advance(taken);
        Ok(Some(RecordBatch::try_from_iter(arrays)?).filter(|_| rows > 0))
    }
}

/// The high half of the flags is for what a reader must understand.
fn after_header(bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = bytes.strip_prefix(SIGNATURE)?;
    rest.try_get_u32().ok().filter(|flags| flags >> 16 == 0)?;
    decode::take_value(&mut rest)?.map(|_extension| rest)
}
