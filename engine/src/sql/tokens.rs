//! The spellings that the parser lacks, changed to ones that it has.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parse::keyword;
use super::semantics::builtins::FRAME_EXCLUSION;
use super::statements::quoted;
use crate::plan::types::MAX_PRECISION;

pub fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut tokens = super::hints::respell_tokens(tokens);
    put_distinct_before_top(&mut tokens);
    move_exclusions(&mut tokens);
    enclose_inserted_query(&mut tokens);
    join_column_types(&mut tokens);
    let mut respelled = Vec::with_capacity(tokens.len());
    // For each open parenthesis, whether it is that of ISCASTABLE.
    let mut open = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let at =
            |offset: isize| index.checked_add_signed(offset).and_then(|index| tokens.get(index));
        let token_at = |offset| at(offset).map_or(&Token::EOF, |token| &token.token);
        let is = |offset, words: &[&str]| {
            matches!(token_at(offset), Token::Word(word) if word.quote_style.is_none()
                && words.iter().any(|known| known.eq_ignore_ascii_case(&word.value)))
        };
        let qualifies = |at| {
            is(at, &["pg_catalog"])
                && *token_at(at + 1) == Token::Period
                && (*token_at(at - 1) == Token::DoubleColon || is(at - 1, &["as", "collate"]))
        };
        let word = Token::make_keyword;
        let spelling = match &token.token {
            // `ISCASTABLE(x, type)` becomes `ISCASTABLE(TRY_CAST(x AS type))`.
            Token::LParen if *open.push_mut(is(-1, &["iscastable"])) => {
                vec![Token::LParen, word("TRY_CAST"), Token::LParen]
            }
            Token::Comma if open.last() == Some(&true) => vec![word("AS")],
            Token::RParen if open.pop() == Some(true) => vec![Token::RParen, Token::RParen],
            // `FETCH FIRST (5) ROWS` becomes `FETCH FIRST 5 ROWS`.
            Token::LParen if ends_with_fetch(&tokens[..index]) && *token_at(2) == Token::RParen => {
                Vec::new()
            }
            Token::RParen
                if *token_at(-2) == Token::LParen && ends_with_fetch(&tokens[..index - 2]) =>
            {
                Vec::new()
            }
            Token::Number(number, _) if !fits_numeric(number) => {
                vec![Token::SingleQuotedString(number.clone()), Token::DoubleColon, word("FLOAT8")]
            }
            Token::Word(_)
                if is(0, &["text"])
                    && matches!((token_at(1), token_at(2)), (Token::LParen, Token::Number(..))) =>
            {
                vec![word("VARCHAR")]
            }
            Token::Word(_)
                if is(0, &["isnull"]) && *token_at(1) != Token::LParen && !is(-1, &["as"]) =>
            {
                vec![word("IS"), word("NULL")]
            }
            Token::Word(_) if is(0, &["from"]) && is(-1, &["leading", "trailing", "both"]) => {
                vec![Token::SingleQuotedString(" ".to_owned()), word("FROM")]
            }
            Token::Word(_) if is(0, &["current_schema"]) && *token_at(1) != Token::LParen => {
                vec![token.token.clone(), Token::LParen, Token::RParen]
            }
            // Every type and collation is in `pg_catalog`.
            Token::Word(_) if qualifies(0) => Vec::new(),
            Token::Period if qualifies(-1) => Vec::new(),
            Token::Word(_) if is(0, &["nchar"]) => vec![word("CHAR")],
            Token::Word(_) if is(0, &["national"]) && is(1, &["char", "character"]) => Vec::new(),
            // Join hints. The optimiser chooses by itself.
            Token::Word(_)
                if is(0, &["merge", "loop"])
                    && is(1, &["join"])
                    && !is(-1, &["as", "from", "join"]) =>
            {
                Vec::new()
            }
            // A column of that name.
            Token::Word(_)
                if is(0, &["top"]) && !matches!(token_at(1), Token::Number(..) | Token::LParen) =>
            {
                vec![Token::make_word("top", Some('"'))]
            }
            _ => {
                respelled.push(token.clone());
                continue;
            }
        };
        respelled
            .extend(spelling.into_iter().map(|spelling| TokenWithSpan::new(spelling, token.span)));
    }
    respelled
}

pub(super) fn ends_with_fetch(tokens: &[TokenWithSpan]) -> bool {
    let last = tokens.last_chunk().map(|last: &[_; 2]| last.each_ref().map(keyword));
    matches!(last, Some([Keyword::FETCH, Keyword::FIRST | Keyword::NEXT]))
}

/// SQream writes `SELECT TOP n DISTINCT`.
fn put_distinct_before_top(tokens: &mut [TokenWithSpan]) {
    for start in 1..tokens.len() {
        if (keyword(&tokens[start - 1]), keyword(&tokens[start])) != (Keyword::SELECT, Keyword::TOP)
        {
            continue;
        }
        let mut depth = 0;
        let count_length = tokens[start + 1..].iter().position(|token| {
            depth +=
                i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            depth <= 0
        });
        let after = start + 2 + count_length.unwrap_or(0);
        if tokens.get(after).is_some_and(|token| keyword(token) == Keyword::DISTINCT) {
            tokens[start..=after].rotate_right(1);
        }
    }
}

/// `(... frame EXCLUDE TIES)` becomes `(PARTITION BY frame_exclusion('TIES'), ... frame)`.
fn move_exclusions(tokens: &mut Vec<TokenWithSpan>) {
    use Keyword::{
        BY, CURRENT, EXCLUDE, FOLLOWING, GROUP, GROUPS, NO, ORDER, PARTITION, PRECEDING, RANGE,
        ROW, ROWS, TIES,
    };
    let (mut moved, mut open) = (Vec::<TokenWithSpan>::with_capacity(tokens.len()), Vec::new());
    let mut rest = std::mem::take(tokens).into_iter();
    while let Some(token) = rest.next() {
        let next = rest.as_slice().first().map(keyword);
        let words = if matches!(next, Some(CURRENT | NO)) { 2 } else { 1 };
        let is_exclusion = keyword(&token) == EXCLUDE
            && matches!(moved.last().map(keyword), Some(PRECEDING | FOLLOWING | ROW))
            && matches!(next, Some(CURRENT | GROUP | TIES | NO))
            && rest.as_slice().get(words).is_some_and(|after| after.token == Token::RParen);
        let Some(&(mut at)) = open.last().filter(|_| is_exclusion) else {
            match token.token {
                Token::LParen => open.push(moved.len() + 1),
                Token::RParen => drop(open.pop()),
                _ => {}
            }
            moved.push(token);
            continue;
        };
        let word = rest.as_slice()[0].to_string().to_uppercase();
        rest.nth(words - 1);
        let mut marker = vec![
            Token::make_word(FRAME_EXCLUSION, None),
            Token::LParen,
            Token::SingleQuotedString(word),
            Token::RParen,
        ];
        // It may start with the name of a window that it extends.
        at +=
            usize::from(!matches!(keyword(&moved[at]), PARTITION | ORDER | ROWS | RANGE | GROUPS));
        if [at, at + 1].map(|index| moved.get(index).map(keyword)) == [Some(PARTITION), Some(BY)] {
            at += 2;
            marker.push(Token::Comma);
        } else {
            marker.splice(..0, ["PARTITION", "BY"].map(Token::make_keyword));
        }
        moved.splice(at..at, marker.into_iter().map(|word| TokenWithSpan::new(word, token.span)));
    }
    *tokens = moved;
}

/// In `INSERT ... SELECT 1 ON CONFLICT`, the parser would take ON for an alias.
fn enclose_inserted_query(tokens: &mut Vec<TokenWithSpan>) {
    let (mut depth, mut is_insert, mut start) = (0, false, None);
    for at in 0..tokens.len() {
        depth += i32::from(tokens[at].token == Token::LParen)
            - i32::from(tokens[at].token == Token::RParen);
        match (keyword(&tokens[at]), start) {
            _ if depth != 0 => {}
            (Keyword::INSERT, _) => is_insert = true,
            (Keyword::SELECT | Keyword::WITH, None) if is_insert => start = Some(at),
            (Keyword::FROM | Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT, None)
                if is_insert =>
            {
                return;
            }
            (Keyword::CONFLICT, Some(start)) if keyword(&tokens[at - 1]) == Keyword::ON => {
                tokens.insert(at - 1, TokenWithSpan::wrap(Token::RParen));
                return tokens.insert(start, TokenWithSpan::wrap(Token::LParen));
            }
            _ => {}
        }
    }
}

/// Whether NUMERIC holds the literal exactly. Any other is a DOUBLE.
fn fits_numeric(number: &str) -> bool {
    digits_of(number).is_some_and(|(whole, scale)| whole + scale <= i64::from(MAX_PRECISION))
}

/// How many digits a number has before its decimal point, and after it.
pub(super) fn digits_of(number: &str) -> Option<(i64, i64)> {
    let (mantissa, exponent) = number.trim().split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let count = |digits: &str| digits.bytes().filter(u8::is_ascii_digit).count() as i64;
    let exponent = i64::from(exponent.parse::<i32>().ok()?);
    let whole = count(whole.trim_start_matches(['0', '-', '+', ' '])) + exponent;
    Some((whole.max(0), (count(fraction) - exponent).max(0)))
}

/// DuckDB's `columns = {'a': 'INT', 'b': 'TEXT'}` becomes `columns = '"a" INT, "b" TEXT'`.
fn join_column_types(tokens: &mut Vec<TokenWithSpan>) {
    let is_start = |three: &[TokenWithSpan]| {
        keyword(&three[0]) == Keyword::COLUMNS && three[2].token == Token::LBrace
    };
    let mut start = 0;
    while let Some(found) = tokens[start..].windows(3).position(is_start) {
        start += found + 2;
        let Some(length) = tokens[start..].iter().position(|own| own.token == Token::RBrace) else {
            return;
        };
        let column = |tokens: &[TokenWithSpan]| match tokens
            .iter()
            .map(|own| &own.token)
            .collect::<Vec<_>>()[..]
        {
            [
                Token::SingleQuotedString(name),
                Token::Colon,
                Token::SingleQuotedString(type_name),
            ] => Some(format!("{} {type_name}", quoted(name, '"'))),
            _ => None,
        };
        let pairs = tokens[start + 1..start + length].split(|own| own.token == Token::Comma);
        let Some(columns) = pairs.map(column).collect::<Option<Vec<_>>>() else { return };
        tokens[start].token = Token::SingleQuotedString(columns.join(", "));
        tokens.drain(start + 1..=start + length);
    }
}
