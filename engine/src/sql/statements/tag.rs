//! PostgreSQL's name for each kind of statement, which its clients are told.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::tables::KINDS;

pub fn of(reader: &Reader) -> String {
    let mut depth = 0;
    let tokens = (0..).map(|ahead| reader.peek(ahead)).take_while(|token| **token != Token::EOF);
    let mut words = tokens.filter_map(|token| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        match token {
            Token::Word(word) if depth == 0 && word.quote_style.is_none() => {
                Some(word.value.to_uppercase())
            }
            _ => None,
        }
    });
    let verb = if reader.sees("(") { None } else { words.next() }.unwrap_or_default();
    match verb.as_str() {
        "WITH" => words
            .find(|word| ["SELECT", "INSERT", "UPDATE", "DELETE", "MERGE"].contains(&&**word))
            .unwrap_or_else(|| "SELECT".to_owned()),
        "CREATE" | "ALTER" | "DROP" | "DISCARD" | "REASSIGN" => {
            let is_noun = |word: &String| {
                !["OR", "REPLACE", "UNIQUE"].contains(&&**word) && !KINDS.contains(&&**word)
            };
            let noun = words.find(is_noun).unwrap_or_default();
            let noun = match noun.as_str() {
                "USER" => "ROLE",
                "FOREIGN" | "EXTERNAL" => "FOREIGN TABLE",
                noun => noun,
            };
            format!("{verb} {noun}")
        }
        other => match other {
            "" | "VALUES" | "TABLE" | "DESC" | "DESCRIBE" => "SELECT",
            "START" => "START TRANSACTION",
            "ANALYSE" => "ANALYZE",
            "END" => "COMMIT",
            "ABORT" => "ROLLBACK",
            "USE" => "SET",
            "TRUNCATE" => "TRUNCATE TABLE",
            other => other,
        }
        .to_owned(),
    }
}
