//! EXPLAIN, PROFILE and SHOW PROFILE.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::plan::{Plan, Value, types};
use crate::profile::{Format, Profile};
use crate::settings::ProfileKind;
use crate::sql::{Binder, Command, parameters, syntax};
use crate::{Error, Result};

pub struct Explain {
    pub command: Command,
    pub way: Way,
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Plan,
    /// It runs, and its rows are dropped.
    Analyze,
    /// Likewise, since which kernels a query needs also depends on its rows.
    Kernels,
}

impl Explain {
    /// Its result, with these rows.
    pub fn answer(way: Way, rows: Vec<Vec<String>>) -> Plan {
        let names =
            if way == Way::Kernels { &["kernel", "nodes", "wgsl"][..] } else { &["QUERY PLAN"] };
        texts(names, rows)
    }
}

fn texts(names: &[&str], rows: Vec<Vec<String>>) -> Plan {
    let rows = rows.into_iter().map(|row| row.into_iter().map(Value::Text).collect());
    Plan::of_rows(names.iter().map(|name| (*name, &types::TEXT)), rows.collect())
}

fn format(reader: &mut Reader) -> Option<Format> {
    let formats = [("TEXT", Format::Text), ("JSON", Format::Json), ("HTML", Format::Html)];
    formats.into_iter().find(|(word, _)| reader.eat(word)).map(|(_, format)| format)
}

/// What follows EXPLAIN. Its options may be PostgreSQL's list.
pub fn explain(binder: Binder, reader: &mut Reader, sql: &str) -> Result<Command> {
    let (mut way, mut shown) = (Way::Plan, Format::Text);
    let starts_list = [
        "ANALYZE", "ANALYSE", "FORMAT", "VERBOSE", "COSTS", "BUFFERS", "TIMING", "SUMMARY",
        "SETTINGS", "WAL",
    ];
    let is_list =
        starts_list.iter().any(|word| reader.sees(&format!("( {word}"))) && reader.eat("(");
    loop {
        let option = reader
            .eat_any(&starts_list)
            .or_else(|| reader.eat_any(&["KERNELS", "EXTENDED", ",", "="]));
        let is_off = option.is_some()
            && reader
                .eat_any(&["TRUE", "ON", "FALSE", "OFF"])
                .is_some_and(|it| ["FALSE", "OFF"].contains(&it));
        match option {
            Some("ANALYZE" | "ANALYSE") if !is_off => way = Way::Analyze,
            Some("KERNELS") => way = Way::Kernels,
            Some(_) => {}
            None if let Some(format) = format(reader) => shown = format,
            None => break,
        }
    }
    if is_list {
        reader.expect(")")?;
    }
    if reader.sees("(")
        && matches!(reader.peek(1), Token::SingleQuotedString(_) | Token::DollarQuotedString(_))
    {
        reader.expect("(")?;
        let (text, (), ()) =
            (reader.text().unwrap_or_default(), reader.expect(")")?, reader.end()?);
        return explained(binder, &mut Reader::new(&text)?, &text, way, shown);
    }
    explained(binder, reader, sql, way, shown)
}

/// SQream's `SELECT EXPLAIN('query')`, if that is what `query` is.
pub fn utility(binder: Binder, query: &ast::Query) -> Result<Option<Command>> {
    let call =
        query.body.as_select().and_then(syntax::lone_call).filter(|(name, _)| name == "explain");
    let Some((_, args)) = call else { return Ok(None) };
    let text = if let [only] = &args[..] { syntax::text_of(only) } else { None };
    let text = text.ok_or_else(|| Error::invalid("EXPLAIN takes a statement, as quoted text"))?;
    if parameters::is_unbound(&text) {
        return Ok(Some(Command::Query(Explain::answer(Way::Plan, Vec::new()))));
    }
    explained(binder, &mut Reader::new(&text)?, &text, Way::Plan, Format::Text).map(Some)
}

fn explained(
    binder: Binder,
    reader: &mut Reader,
    sql: &str,
    way: Way,
    format: Format,
) -> Result<Command> {
    let command = with_plan(binder, reader, sql)?;
    if way == Way::Kernels && !matches!(command, Command::Query(_)) {
        return Err(Error::invalid(
            "EXPLAIN KERNELS runs its statement, and so takes only a query",
        ));
    }
    Ok(Command::Explain(Box::new(Explain { command, way, format })))
}

/// What follows PROFILE.
pub fn profile(binder: Binder, reader: &mut Reader, sql: &str) -> Result<Command> {
    let command = with_plan(binder, reader, sql)?;
    binder.activity.profile_kind.get_or_init(|| ProfileKind::Full);
    binder.activity.reliance.on_the_moment();
    Ok(command)
}

fn with_plan(binder: Binder, reader: &mut Reader, sql: &str) -> Result<Command> {
    let refusal = || Error::invalid("only a statement that reads or writes rows has a plan");
    let is_nested =
        reader.sees("EXPLAIN") || reader.sees("PROFILE") || reader.sees("SELECT EXPLAIN (");
    let command = if is_nested { Err(refusal()) } else { super::read(binder, reader, sql) }?;
    if binder.activity.copy.get().is_some() {
        return Err(Error::unsupported("explaining a COPY with STDIN or STDOUT"));
    }
    if command.plans().is_empty() { Err(refusal()) } else { Ok(command) }
}

/// What follows SHOW PROFILE.
pub fn show_profile(binder: Binder, reader: &mut Reader) -> Result<Command> {
    let shown = format(reader).unwrap_or(Format::Text);
    let subject = reader.eat_any(&["PROCESS", "PLAN", "STATEMENT"]);
    let id = subject.map(|_| reader.integer()).transpose()?.map(|id| id.max(0) as u64);
    reader.end()?;
    let statement_id = match (subject, id) {
        (Some("STATEMENT"), id) => id,
        (Some("PLAN"), Some(id)) => {
            let entry = binder.monitor.plan_cache.entries(|entry| entry.plan_id == id).pop();
            let entry = entry.ok_or_else(|| Error::invalid(format!("plan {id} does not exist")))?;
            binder.authority.require_watching(&entry.user)?;
            entry.profiled_statement_id()
        }
        (_, id) => {
            let id = id.unwrap_or(binder.activity.client.id.into());
            let client = id.try_into().ok().and_then(|id| binder.monitor.find_client(id));
            let client =
                client.ok_or_else(|| Error::invalid(format!("process {id} does not exist")))?;
            binder.authority.require_watching(&client.user)?;
            let activity = client.profiled.lock().clone();
            let profile = activity.and_then(|it| Profile::of(&it, *it.profile_kind.get()?));
            return shown_profile(binder, profile, shown);
        }
    };
    shown_profile(
        binder,
        statement_id.map(|id| binder.profile_of(id)).transpose()?.flatten(),
        shown,
    )
}

fn shown_profile(binder: Binder, profile: Option<Profile>, format: Format) -> Result<Command> {
    binder.note_watching();
    if profile.is_none() {
        let notice = "there is no such profile; write PROFILE before a statement, or SET enable_auto_profile = on";
        binder.activity.bulletin.notify(notice.to_owned());
    }
    let lines = profile.iter().flat_map(|profile| profile.printed(format));
    Ok(Command::Query(texts(&["PROFILE"], lines.map(|line| vec![line]).collect())))
}
