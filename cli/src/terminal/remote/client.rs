//! Statements on a server, with their rows made into the batches that an embedded database gives.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Buf;
use penstock::TransactionState;
use penstock::arrow::array::{RecordBatch, RecordBatchOptions, StringViewArray, StringViewBuilder};
use penstock::arrow::datatypes::{Field, Schema, SchemaRef};
use penstock::postgres::{self, PgType};
use pgwire::messages::PgWireBackendMessage as Message;
use pgwire::messages::data::{DataRow, FieldDescription};
use pgwire::messages::response::TransactionStatus;
use pgwire::messages::startup::SecretKey;
use postgres_protocol::message::frontend;

use super::Target;
use super::wire::{Wire, field};
use crate::error::{Error, Result};
use crate::terminal::link::{Answer, Cancel, Input, NO_INPUT};

pub struct Client {
    pub target: Target,
    pub transaction: TransactionState,
    /// Those that the server reports.
    pub settings: HashMap<String, String>,
    wire: Wire,
    /// The connection's id, and the secret with which to cancel its statement.
    key: (i32, i32),
    /// Whether the server has ended its answer.
    is_ready: bool,
    /// Spares sending the rest of a file.
    is_cancelled: Arc<AtomicBool>,
    notices: Vec<String>,
    /// The answer's first, which is returned once the answer has ended.
    error: Option<Error>,
}

impl Client {
    pub fn connect(target: Target) -> Result<Client> {
        let logged_in =
            Wire::open(&target).and_then(|mut wire| wire.log_in(&target).map(|()| wire));
        let wire = logged_in.map_err(|cause| target.failure(cause))?;
        let (settings, notices, error, is_cancelled) = Default::default();
        let transaction = TransactionState::Idle;
        let mut client = Client {
            target,
            transaction,
            settings,
            wire,
            key: (0, 0),
            is_ready: false,
            is_cancelled,
            notices,
            error,
        };
        client.finish().map(|()| client)
    }

    pub fn id(&self) -> i32 {
        self.key.0
    }

    pub fn canceller(&self) -> Cancel {
        let (target, (id, secret)) = (self.target.clone(), self.key);
        let is_cancelled = self.is_cancelled.clone();
        let cancel = move || {
            is_cancelled.store(true, Relaxed);
            let mut wire = Wire::open(&target)?;
            wire.send(|out| {
                frontend::cancel_request(id, secret, out);
                Ok(())
            })?;
            // The server hangs up once it has acted, and then no later statement can be hit.
            wire.receive()
        };
        Arc::new(move || drop(cancel()))
    }

    pub fn query(&mut self, sql: &str, mut input: Option<Input>) -> Result<Answer<'_>> {
        // An answer that was not read to its end had its error shown already.
        if let Err(lost @ Error::Connection { .. }) = self.finish() {
            return Err(lost);
        }
        if sql.contains('\0') {
            return Err(Error::refusal("a statement for a server cannot hold a zero byte"));
        }
        self.wire
            .send(|out| frontend::query(sql, out))
            .map_err(|cause| self.target.failure(cause))?;
        self.is_ready = false;
        let mut tag = String::new();
        let columns = loop {
            match self.next(true)? {
                Some(Message::RowDescription(description)) => break Some(description.fields),
                Some(Message::CopyInResponse(_)) => self.load(input.take())?,
                Some(Message::CopyOutResponse(_)) => {
                    let notices = std::mem::take(&mut self.notices);
                    let lines = std::iter::from_fn(|| match self.next(true) {
                        Ok(Some(Message::CopyData(line))) => Some(Ok(line.data)),
                        Ok(_) => self.finish().err().map(Err),
                        Err(error) => Some(Err(error)),
                    });
                    return Ok(Answer::without_rows(notices, Some(Box::new(lines))));
                }
                Some(Message::CommandComplete(done)) => tag = done.tag,
                None if self.is_ready => break None,
                _ => {}
            }
        };
        let notices = std::mem::take(&mut self.notices);
        let Some(columns) = columns else {
            let mut words = tag.split(' ');
            let written = words
                .next()
                .map(str::to_owned)
                .zip(words.next_back().and_then(|it| it.parse().ok()));
            return Ok(Answer { written, ..Answer::without_rows(notices, None) });
        };
        let schema =
            Arc::new(Schema::new(columns.iter().map(field_of).collect::<Result<Vec<_>>>()?));
        let batches = Batches {
            client: self,
            schema: schema.clone(),
            types: columns.iter().map(type_of).collect(),
        };
        Ok(Answer {
            schema: Some(schema),
            notices,
            batches: Box::new(batches),
            lines: None,
            written: None,
        })
    }

    /// Sends the data that a COPY waits for, or else why there is none.
    fn load(&mut self, input: Option<Input>) -> Result<()> {
        let absent = || Box::new(std::iter::once(Err(io::Error::other(NO_INPUT)))) as Input;
        self.is_cancelled.store(false, Relaxed);
        let send = || {
            for piece in input.unwrap_or_else(absent) {
                let piece = match piece {
                    Ok(_) if self.is_cancelled.load(Relaxed) => Err("it was cancelled".to_owned()),
                    piece => piece.map_err(|cause| cause.to_string()),
                };
                match piece {
                    Ok(piece) => self
                        .wire
                        .send(|out| frontend::CopyData::new(piece).map(|it| it.write(out)))?,
                    Err(why) => return self.wire.send(|out| frontend::copy_fail(&why, out)),
                }
            }
            self.wire.send(|out| {
                frontend::copy_done(out);
                Ok(())
            })
        };
        send().map_err(|cause| self.target.failure(cause))
    }

    /// Reads the rest of the answer.
    pub fn finish(&mut self) -> Result<()> {
        while !self.is_ready {
            self.next(true)?;
        }
        Ok(())
    }

    /// The next message about rows. `None` at the answer's end, or if none has come and it must not wait.
    fn next(&mut self, waits: bool) -> Result<Option<Message>> {
        while !self.is_ready {
            let message = if waits { self.wire.receive().map(Some) } else { self.wire.take() };
            // A server that hangs up has said why.
            let why =
                |cause: io::Error| self.error.as_ref().map_or(cause.to_string(), Error::to_string);
            let Some(message) = message.map_err(|cause| self.target.failure(why(cause)))? else {
                return Ok(None);
            };
            match message {
                Message::RowDescription(_)
                | Message::DataRow(_)
                | Message::CommandComplete(_)
                | Message::CopyInResponse(_)
                | Message::CopyOutResponse(_)
                | Message::CopyData(_) => return Ok(Some(message)),
                Message::ParameterStatus(setting) => {
                    drop(self.settings.insert(setting.name, setting.value))
                }
                Message::BackendKeyData(key) if let SecretKey::I32(secret) = key.secret_key => {
                    self.key = (key.pid, secret)
                }
                Message::NoticeResponse(notice) => {
                    self.notices.extend(field(&notice.fields, b'M').map(str::to_owned))
                }
                Message::ErrorResponse(error) => {
                    let message = field(&error.fields, b'M').unwrap_or_default().to_owned();
                    let position = field(&error.fields, b'P').and_then(|text| text.parse().ok());
                    self.error.get_or_insert(Error::Statement { message, position });
                }
                Message::ReadyForQuery(ready) => {
                    self.is_ready = true;
                    self.transaction = match ready.status {
                        TransactionStatus::Idle => TransactionState::Idle,
                        TransactionStatus::Transaction => TransactionState::Open,
                        TransactionStatus::Error => TransactionState::Failed,
                    };
                }
                _ => {}
            }
        }
        self.error.take().map_or(Ok(None), Err)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let goodbye = |out: &mut _| {
            frontend::terminate(out);
            Ok(())
        };
        self.wire.send(goodbye).ok();
    }
}

fn type_of(column: &FieldDescription) -> PgType {
    PgType { oid: column.type_id, size: column.type_size, modifier: column.type_modifier }
}

fn field_of(column: &FieldDescription) -> Result<Field> {
    let empty = postgres::from_text(&StringViewArray::new_null(0), type_of(column))?;
    let json = (column.type_id == postgres::JSON.oid)
        .then(|| ("ARROW:extension:name".to_owned(), "arrow.json".to_owned()));
    Ok(Field::new(&column.name, empty.data_type().clone(), true)
        .with_metadata(HashMap::from_iter(json)))
}

struct Batches<'a> {
    client: &'a mut Client,
    schema: SchemaRef,
    types: Vec<PgType>,
}

impl Batches<'_> {
    /// The rows that have come, once there is one.
    fn batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut columns: Vec<_> = self.types.iter().map(|_| StringViewBuilder::new()).collect();
        let mut rows = 0;
        loop {
            match self.client.next(rows == 0) {
                Ok(Some(Message::DataRow(row))) => {
                    append(row, &mut columns)
                        .ok_or_else(|| self.client.target.failure("it sent a malformed row"))?;
                    rows += 1;
                }
                // The rows before an error are shown first.
                Err(error @ Error::Statement { .. }) if rows > 0 => {
                    break self.client.error = Some(error);
                }
                Ok(Some(_)) => {}
                other => break other.map(drop)?,
            }
        }
        let arrays = columns
            .iter_mut()
            .zip(&self.types)
            .map(|(texts, of)| postgres::from_text(&texts.finish(), *of));
        let (arrays, options) = (
            arrays.collect::<penstock::Result<_>>()?,
            RecordBatchOptions::new().with_row_count(Some(rows)),
        );
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)
            .map_err(penstock::Error::from)?;
        Ok((rows > 0).then_some(batch))
    }
}

impl Iterator for Batches<'_> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Result<RecordBatch>> {
        self.batch().transpose()
    }
}

fn append(mut row: DataRow, columns: &mut [StringViewBuilder]) -> Option<()> {
    for column in columns {
        let Ok(length) = usize::try_from(row.data.try_get_i32().ok()?) else {
            column.append_null();
            continue;
        };
        column.append_value(str::from_utf8(row.data.get(..length)?).ok()?);
        row.data.advance(length);
    }
    Some(())
}
