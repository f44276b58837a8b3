//! `WITH (row_count = n, selectivity = x)` and STRAIGHT_JOIN, on their way from tokens to our plan.
//!
//! DataFusion has no place for a hint, so each travels through it as a condition that is always true.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as logical, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, JoinConstraint, TableFactor};
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::intrinsics::{self, arguments_of};
use super::parse::keyword;
use super::semantics::builtins::{ESTIMATE_HINT, STRAIGHT_JOIN};
use super::{Binder, syntax};
use crate::plan::{Hint, Join, JoinKind, Node, Op};
use crate::{Error, Result};

/// Stands first in a FROM, with the hints of its SELECT.
const HOLDER: &str = "\0hints";
/// Each with its greatest value.
const ESTIMATES: [(&str, f64); 2] = [("row_count", 1e15), ("selectivity", 1.0)];

/// One level of parentheses.
#[derive(Default)]
struct Level {
    is_in_from: bool,
    /// Of a SELECT whose FROM is yet to come, each followed by a comma.
    hints: Vec<TokenWithSpan>,
}

/// `a STRAIGHT_JOIN b` becomes `a GLOBAL JOIN b`, which the parser knows and DataFusion ignores,
/// and the hints after SELECT move to a [`HOLDER`].
pub fn respell_tokens(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::{ALL, AND, AS, DISTINCT, FROM, JOIN, NoKeyword, ON, OR, SELECT, WITH};
    let mut respelled: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let (mut level, mut enclosing, mut rest) = (Level::default(), Vec::new(), tokens.into_iter());
    while let Some(token) = rest.next() {
        let (last, next) = (respelled.last(), rest.as_slice().first());
        let (last_word, next_word) =
            (last.map_or(NoKeyword, keyword), next.map_or(NoKeyword, keyword));
        let (last, next) = (last.map(|it| &it.token), next.map(|it| &it.token));
        let is_operand = |token: Option<&Token>| {
            matches!(token, Some(Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_)))
        };
        // Anywhere else STRAIGHT_JOIN is a name.
        let has_operand = (is_operand(next) || next == Some(&Token::LParen))
            && (!RESERVED_FOR_TABLE_ALIAS.contains(&next_word)
                || [Keyword::LATERAL, Keyword::TOP].contains(&next_word))
            && ![AS, AND, OR].contains(&next_word);
        let is_after_select = [SELECT, DISTINCT, ALL].contains(&last_word) && !level.is_in_from;
        let span = token.span;
        let spanned = |token| TokenWithSpan::new(token, span);
        match (&token.token, keyword(&token)) {
            (_, Keyword::STRAIGHT_JOIN)
                if is_after_select && (has_operand || next == Some(&Token::Mul)) =>
            {
                level.hints.extend([token, spanned(Token::Comma)]);
                continue;
            }
            (_, Keyword::STRAIGHT_JOIN)
                if level.is_in_from
                    && has_operand
                    && (is_operand(last) || last == Some(&Token::RParen))
                    && ![FROM, JOIN, AS, ON, AND, OR].contains(&last_word) =>
            {
                respelled.extend(["GLOBAL", "JOIN"].map(Token::make_keyword).map(spanned));
                continue;
            }
            // As written it is a name, which the parser would take for part of a join.
            (_, Keyword::GLOBAL) if level.is_in_from || next_word == JOIN => {
                respelled.push(spanned(Token::make_word("global", Some('"'))));
                continue;
            }
            (_, WITH) if last_word == SELECT && next == Some(&Token::LParen) => {
                let mut depth = 0;
                let is_within = |it: &TokenWithSpan| {
                    depth +=
                        i32::from(it.token == Token::LParen) - i32::from(it.token == Token::RParen);
                    depth > 0
                };
                level.hints.extend(rest.by_ref().take_while(is_within).skip(1));
                level.hints.push(spanned(Token::Comma));
                continue;
            }
            (_, FROM) if last_word != DISTINCT => {
                level.is_in_from = true;
                if level.hints.pop().is_some() {
                    let holder = Token::make_word(HOLDER, Some('"'));
                    respelled.push(token);
                    respelled
                        .extend([holder, Token::make_keyword("WITH"), Token::LParen].map(spanned));
                    respelled.append(&mut level.hints);
                    respelled.extend([Token::RParen, Token::Comma].map(spanned));
                    continue;
                }
            }
            (_, SELECT) => level = Level::default(),
            (_, Keyword::WHERE | Keyword::GROUP | Keyword::ORDER) => level.is_in_from = false,
            (Token::LParen, _) => {
                let inner = Level { is_in_from: level.is_in_from, hints: Vec::new() };
                enclosing.push(std::mem::replace(&mut level, inner));
            }
            (Token::RParen, _) => level = enclosing.pop().unwrap_or_default(),
            _ => {}
        }
        respelled.push(token);
    }
    respelled
}

fn ignore(binder: Binder, hint: &Expr) {
    binder.activity.bulletin.notify(format!("the hint {hint} is not known, and is ignored"));
}

fn straight(condition: Option<Expr>) -> Expr {
    let mark = syntax::call(STRAIGHT_JOIN, Vec::new());
    condition.into_iter().fold(mark, |mark, own| syntax::binary(mark, BinaryOperator::And, own))
}

/// Takes the [`HOLDER`] out again.
pub fn read_select(binder: Binder, select: &mut ast::Select) {
    let Some(TableFactor::Table { name, with_hints, .. }) =
        select.from.first().map(|it| &it.relation)
    else {
        return;
    };
    if name.0[0].as_ident().is_some_and(|name| name.value == HOLDER) {
        for hint in with_hints {
            match hint.to_string().eq_ignore_ascii_case(STRAIGHT_JOIN) {
                true => select.selection = Some(straight(select.selection.take())),
                false => ignore(binder, hint),
            }
        }
        select.from.remove(0);
    }
}

/// Marks the ON of each STRAIGHT_JOIN, once its USING has become one.
pub fn mark_joins(tables: &mut ast::TableWithJoins) {
    let joined = tables.joins.iter_mut().map(|join| &mut join.relation);
    for factor in joined.chain([&mut tables.relation]) {
        if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
            mark_joins(table_with_joins);
        }
    }
    for join in &mut tables.joins {
        if let (true, ast::JoinOperator::Join(on)) =
            (std::mem::take(&mut join.global), &mut join.join_operator)
        {
            let own = if let JoinConstraint::On(own) = on { Some(syntax::take(own)) } else { None };
            *on = JoinConstraint::On(straight(own));
        }
    }
}

/// Which of the [`ESTIMATES`] a hint sets, and to what.
fn estimate(hint: &Expr) -> Result<Option<(usize, f64)>> {
    let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = hint else { return Ok(None) };
    let named = ESTIMATES.iter().position(|(name, _)| left.to_string().eq_ignore_ascii_case(name));
    let Some(index) = named else { return Ok(None) };
    let (name, most) = ESTIMATES[index];
    let value = right.to_string().parse().ok().filter(|it| (0.0..=most).contains(it));
    let misused =
        || Error::invalid(format!("{name} takes a number from 0 to {most}, and not {right}"));
    Ok(Some((index, value.ok_or_else(misused)?)))
}

/// Warns of a table's hints that mean nothing to us.
pub fn check(binder: Binder, factor: &TableFactor) -> Result<()> {
    let TableFactor::Table { with_hints, .. } = factor else { return Ok(()) };
    for hint in with_hints {
        if estimate(hint)?.is_none() {
            ignore(binder, hint);
        }
    }
    Ok(())
}

/// The rows of a table that has these hints.
pub fn hinted(rows: LogicalPlan, hints: &[Expr]) -> Result<LogicalPlan> {
    let mut values = [None; ESTIMATES.len()];
    for (index, value) in hints.iter().filter_map(|hint| estimate(hint).ok()?) {
        values[index] = Some(value);
    }
    if values == [None; ESTIMATES.len()] {
        return Ok(rows);
    }
    let mark =
        intrinsics::call(ESTIMATE_HINT, values.map(|it| lit(ScalarValue::Float64(it))).into())?;
    Ok(LogicalPlanBuilder::from(rows).filter(mark)?.build()?)
}

pub fn is_straight(condition: &logical::Expr) -> bool {
    split_conjunction(condition).iter().any(|it| arguments_of(STRAIGHT_JOIN, it).is_some())
}

/// Gives the rows under a WHERE the hints that it carries.
pub fn apply(binder: Binder, condition: &logical::Expr, rows: &mut Node) {
    if is_straight(condition) {
        keep_order(rows);
    }
    let Some([count, share]) = arguments_of(ESTIMATE_HINT, condition) else { return };
    let [row_count, selectivity] = [count, share].map(|value| match value {
        logical::Expr::Literal(ScalarValue::Float64(value), _) => *value,
        _ => None,
    });
    let mut table = rows;
    while matches!(table.op, Op::Filter(_) | Op::Transform(_)) {
        table = &mut table.inputs[0];
    }
    if matches!(table.op, Op::Scan(_) | Op::Files(_)) {
        table.hint = Hint { row_count, selectivity, ..table.hint };
    } else {
        let notice = "row_count and selectivity are ignored here; they need the rows of one table or of files";
        binder.activity.bulletin.notify(notice.to_owned());
    }
}

/// Of the joins that a FROM has, and not those of its WHERE's subqueries.
fn keep_order(node: &mut Node) {
    match node.op {
        Op::Join(Join { kind: JoinKind::Inner, .. }) => {
            node.hint.is_straight = true;
            node.inputs.iter_mut().for_each(keep_order);
        }
        Op::Join(_) | Op::Filter(_) | Op::Transform(_) => keep_order(&mut node.inputs[0]),
        _ => {}
    }
}
