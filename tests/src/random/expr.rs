//! Random expressions of one kind, from templates whose holes name the kinds of their arguments.

use super::query::{COMPARISONS, Columns, EXACT, Writer};
use super::tables::{KINDS, Kind};

impl Writer<'_> {
    pub(super) fn expr(&mut self, kind: Kind, columns: &Columns, depth: usize) -> String {
        let is_leaf = depth == 0 || kind != Kind::Bool && self.dice.one_in(2);
        if is_leaf {
            return if self.dice.one_in(5) {
                self.constant(kind)
            } else {
                self.column(kind, columns)
            };
        }
        let number = self.dice.pick(&[Kind::Integer, Kind::Numeric]);
        let any = self.dice.pick(&[KINDS.as_slice(), &EXACT].concat());
        let templates: &[&str] = match kind {
            _ if self.dice.one_in(6) => &[
                "CASE WHEN {b} THEN {=} ELSE {=} END",
                "CASE WHEN {b} THEN {=} END",
                "coalesce({=}, {=})",
                "nullif({=}, {=})",
            ],
            Kind::Integer => &[
                "({=} + {=})",
                "({=} - {=})",
                "({=} * {=})",
                "({=} / nullif({=}, 0))",
                "({=} % 3)",
                "({=} / -2)",
                "abs({=})",
                "(- {=})",
                "CAST({n} AS BIGINT)",
                "CAST(extract(year FROM {d}) AS INT)",
                "CAST(extract(dow FROM {d}) AS INT)",
                "CAST({d} - {d} AS INT)",
                "CAST(length({t}) AS INT)",
                "CAST(strpos({t}, 'b') AS INT)",
                "CAST(extract(week FROM {d}) AS INT)",
                "greatest({=}, {=})",
                "CAST(sign({n}) AS INT)",
                "CAST(CAST({=} AS TEXT) AS BIGINT)",
                "(CAST({=} % 1000 AS INT) >> 2)",
            ],
            Kind::Numeric => &[
                "({=} + {n})",
                "({n} - {=})",
                "({=} * {n})",
                "round({=}, 1)",
                "floor({=})",
                "CAST({n} AS NUMERIC(34,1))",
                "round({=} / 4, 6)",
                "CAST(CAST({n} AS TEXT) AS NUMERIC(34,1))",
                "CAST(CAST({i} % 1000 AS DOUBLE PRECISION) / 8 AS NUMERIC(9,2))",
            ],
            Kind::Float => &[
                "({=} + {=})",
                "({=} * 2)",
                "({=} / 4)",
                "(- {=})",
                "({=} - {=})",
                "({=} * {=})",
                "abs({=})",
                "floor({=})",
                "least({=}, {=})",
                "CAST({i} % 100 AS DOUBLE PRECISION)",
            ],
            Kind::Text => &[
                "upper({=})",
                "substring({=}, 1, 2)",
                "({=} || {=})",
                "({=} || 'a')",
                "lower({=})",
                "substring({=}, 2)",
                "left({=}, 1)",
                "right({=}, 2)",
                "reverse({=})",
                "trim({=})",
                "replace({=}, 'a', 'bb')",
                "concat({=}, {=})",
                "CAST({i} AS TEXT)",
                "CAST({d} AS TEXT)",
                "CAST({b} AS TEXT)",
                "least({=}, {=})",
            ],
            Kind::Date => &[
                "({=} + 1)",
                "({=} - 400)",
                "CAST(CAST({=} AS TEXT) AS DATE)",
                "CAST(date_trunc('quarter', {=}) AS DATE)",
                "CAST({=} - INTERVAL '13 months' AS DATE)",
            ],
            Kind::Bool => &[
                "({a} {<} {a})",
                "({a} {<} {l})",
                "({a} {<} {l})",
                "({i} {<} {n})",
                "({a} IN ({l}, {l}, {l}))",
                "({a} NOT IN ({l}, {l}))",
                "({a} BETWEEN {l} AND {l})",
                "({a} IS NULL)",
                "({a} IS NOT NULL)",
                "({a} IS DISTINCT FROM {a})",
                "({=} AND {=})",
                "({=} OR {=})",
                "({=} OR {=})",
                "(NOT {=})",
                "({=} IS NOT TRUE)",
                "(({i}, {t}) {<} ({i}, {t}))",
                "({t} LIKE '%b')",
                "({t} LIKE 'a%')",
                "({t} ILIKE '%A_')",
                "CAST(CAST({=} AS TEXT) AS BOOLEAN)",
                "({t} NOT LIKE '%_a%')",
            ],
        };
        let mut parts = self.dice.pick(templates).split(['{', '}']);
        let mut sql = String::new();
        while let Some(text) = parts.next() {
            sql += text;
            sql += &match parts.next() {
                None => break,
                Some("<") => self.dice.pick(&COMPARISONS).to_owned(),
                Some("l") => self.literal(any),
                Some(hole) => {
                    let kinds = [
                        ("a", any),
                        ("n", number),
                        ("i", Kind::Integer),
                        ("b", Kind::Bool),
                        ("d", Kind::Date),
                        ("t", Kind::Text),
                    ];
                    let own = kinds
                        .iter()
                        .find(|(letter, _)| *letter == hole)
                        .map_or(kind, |(_, kind)| *kind);
                    self.expr(own, columns, depth - 1)
                }
            };
        }
        sql
    }
}
