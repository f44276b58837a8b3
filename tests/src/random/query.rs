//! Random queries, each with one right answer as a set of rows.

use super::dice::Dice;
use super::tables::{KINDS, Kind, Table, literal};

type Columns = Vec<(String, Kind)>;

/// The kinds whose values do not depend on the order of additions.
const EXACT: [Kind; 7] = [
    Kind::Integer,
    Kind::Integer,
    Kind::Integer,
    Kind::Numeric,
    Kind::Text,
    Kind::Date,
    Kind::Bool,
];
const COMPARISONS: [&str; 7] = ["=", "=", "<>", "<", "<=", ">", ">="];

struct Writer<'a> {
    dice: &'a mut Dice,
    tables: &'a [Table],
    aliases: usize,
    has_large: bool,
}

pub fn generate(dice: &mut Dice, tables: &[Table]) -> String {
    let mut writer = Writer { dice, tables, aliases: 0, has_large: false };
    let kinds = writer.kinds(&KINDS);
    match writer.dice.roll(8) {
        0 => {
            let kinds = writer.kinds(&EXACT);
            let operator = writer.dice.pick(&[
                "UNION",
                "UNION ALL",
                "EXCEPT",
                "INTERSECT",
                "EXCEPT ALL",
                "INTERSECT ALL",
            ]);
            format!("{} {operator} {}", writer.select(&kinds, 0), writer.select(&kinds, 0))
        }
        1 => {
            let kinds = writer.kinds(&EXACT);
            let order = (1..=kinds.len()).map(|position| {
                format!("{position} {}", writer.dice.pick(&["", "DESC", "NULLS FIRST"]))
            });
            let order = order.collect::<Vec<_>>().join(", ");
            format!(
                "{} ORDER BY {order} LIMIT {}",
                writer.select(&kinds, 1),
                1 + writer.dice.roll(9)
            )
        }
        _ => writer.select(&kinds, 1),
    }
}

impl Writer<'_> {
    fn kinds(&mut self, from: &[Kind]) -> Vec<Kind> {
        (0..1 + self.dice.roll(3)).map(|_| self.dice.pick(from)).collect()
    }

    /// A query whose columns `v0`, `v1`, ... are of these kinds.
    fn select(&mut self, kinds: &[Kind], depth: usize) -> String {
        let (from, columns) = self.from(depth);
        let mut tests: Vec<String> = (0..self.dice.pick(&[0, 1, 1, 1, 2]))
            .map(|_| self.expr(Kind::Bool, &columns, 2))
            .collect();
        if depth > 0 && self.dice.one_in(4) {
            tests.push(self.subquery_test(&columns));
        }
        let filter = if tests.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", tests.join(" AND "))
        };
        let style = self.dice.roll(10);
        let (mut items, mut keys) = (Vec::new(), Vec::new());
        for (position, &kind) in kinds.iter().enumerate() {
            let item = match style {
                0..5 if self.dice.one_in(2) && kind != Kind::Float => {
                    keys.push(self.over_column(kind, &columns));
                    keys[keys.len() - 1].clone()
                }
                0..5 => self.aggregate(kind, &columns, true),
                5 if kind != Kind::Float => self.window(kind, &columns),
                _ => self.expr(kind, &columns, 2),
            };
            items.push(format!("{item} AS v{position}"));
        }
        let mut tail = match self.dice.roll(8) {
            _ if keys.is_empty() => String::new(),
            0 if keys.len() == 1 => format!(" GROUP BY ROLLUP ({})", keys.join(", ")),
            _ => format!(" GROUP BY {}", keys.join(", ")),
        };
        if style == 0 {
            tail += &format!(
                " HAVING count(*) {} {}",
                self.dice.pick(&COMPARISONS),
                1 + self.dice.roll(3)
            );
        }
        let distinct = if style == 6 && !kinds.contains(&Kind::Float) { "DISTINCT " } else { "" };
        format!("SELECT {distinct}{} FROM {from}{filter}{tail}", items.join(", "))
    }

    fn from(&mut self, depth: usize) -> (String, Columns) {
        let (mut from, mut columns) = self.relation(depth);
        for _ in 0..self.dice.pick(&[0, 0, 1, 1, 1, 2]) {
            let (right, own) = self.relation(depth);
            let kind =
                self.dice.pick(&["JOIN", "JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
            let mut tests = vec![self.link("=", &columns, &own)];
            if self.dice.one_in(4) {
                let operator = self.dice.pick(&["=", "<", "<>", "IS NOT DISTINCT FROM"]);
                tests.push(self.link(operator, &columns, &own));
            }
            columns.extend(own);
            if self.dice.one_in(4) {
                tests.push(self.expr(Kind::Bool, &columns, 1));
            }
            from += &format!(" {kind} {right} ON {}", tests.join(" AND "));
        }
        (from, columns)
    }

    fn relation(&mut self, depth: usize) -> (String, Columns) {
        self.aliases += 1;
        let alias = format!("r{}", self.aliases);
        let (source, columns) = if depth > 0 && self.dice.one_in(5) {
            let kinds = [vec![Kind::Integer], self.kinds(&EXACT)].concat();
            let columns = kinds
                .iter()
                .enumerate()
                .map(|(position, kind)| (format!("v{position}"), *kind))
                .collect();
            (format!("({})", self.select(&kinds, depth - 1)), columns)
        } else {
            let first = usize::from(self.has_large);
            let table = &self.tables
                [(first + self.dice.roll(self.tables.len() + 1 - first)) % self.tables.len()];
            let table = if table.is_large && self.has_large { &self.tables[1] } else { table };
            self.has_large |= table.is_large;
            (table.name.clone(), table.columns.clone())
        };
        let qualified = columns.into_iter().map(|(name, kind)| (format!("{alias}.{name}"), kind));
        (format!("{source} AS {alias}"), qualified.collect())
    }

    /// A column of each side, compared.
    fn link(&mut self, operator: &str, left: &Columns, right: &Columns) -> String {
        let kind = self.dice.pick(&EXACT[..6]);
        let has = |side: &Columns| side.iter().any(|(_, own)| *own == kind);
        let kind = if has(left) && has(right) { kind } else { Kind::Integer };
        let other =
            Some(self.comparable(kind)).filter(|other| right.iter().any(|(_, own)| own == other));
        format!(
            "({} {operator} {})",
            self.column(kind, left),
            self.column(other.unwrap_or(kind), right)
        )
    }

    /// The same kind, or now and then another whose values compare with its.
    fn comparable(&mut self, kind: Kind) -> Kind {
        match kind {
            Kind::Integer if self.dice.one_in(3) => Kind::Numeric,
            Kind::Numeric if self.dice.one_in(3) => Kind::Integer,
            _ => kind,
        }
    }

    fn subquery_test(&mut self, outer: &Columns) -> String {
        let (from, own) = self.relation(0);
        let operator = self.dice.pick(&["=", "=", "=", "<", "<>"]);
        let mut correlation = self.link(operator, &own, outer);
        match self.dice.roll(8) {
            0 => correlation = format!("({correlation} OR {})", self.expr(Kind::Bool, &own, 1)),
            1 => {
                correlation +=
                    &format!(" AND {}", self.subquery_test(&[own.as_slice(), outer].concat()))
            }
            _ => {}
        }
        let filter =
            if self.dice.one_in(2) { correlation.clone() } else { self.expr(Kind::Bool, &own, 1) };
        let (kind, not) = (self.dice.pick(&EXACT[..5]), self.dice.pick(&["", "NOT "]));
        match self.dice.roll(4) {
            3 => {
                let (value, member) = (self.column(kind, outer), self.column(kind, &own));
                let first = format!("SELECT {member} FROM {from} WHERE {filter} ORDER BY 1 LIMIT");
                format!(
                    "{value} {}",
                    self.dice.pick(&[format!("<= ({first} 1)"), format!("{not}IN ({first} 2)")])
                )
            }
            0 => format!(
                "{not}EXISTS (SELECT 1 FROM {from} WHERE {correlation} AND {})",
                self.expr(Kind::Bool, &own, 1)
            ),
            1 => {
                let member = self.comparable(kind);
                format!(
                    "{} {not}IN (SELECT {} FROM {from} WHERE {filter})",
                    self.column(kind, outer),
                    self.column(member, &own)
                )
            }
            _ => {
                let (value, comparison) = (self.column(kind, outer), self.dice.pick(&COMPARISONS));
                format!(
                    "{value} {comparison} (SELECT {} FROM {from} WHERE {filter})",
                    self.aggregate(kind, &own, false)
                )
            }
        }
    }

    fn column(&mut self, kind: Kind, columns: &Columns) -> String {
        let fitting: Vec<&String> =
            columns.iter().filter(|(_, own)| *own == kind).map(|(name, _)| name).collect();
        if fitting.is_empty() { self.constant(kind) } else { self.dice.pick(&fitting).clone() }
    }

    /// A literal that is no position in a GROUP BY, and has a type of its own.
    fn constant(&mut self, kind: Kind) -> String {
        match (literal(self.dice, kind), kind) {
            (text, Kind::Text) => format!("CAST({text} AS TEXT)"),
            (number, Kind::Integer) => format!("CAST({number} AS INT)"),
            (number, Kind::Numeric) => format!("CAST({number} AS NUMERIC(6,3))"),
            (flag, Kind::Bool) => format!("CAST({flag} AS BOOLEAN)"),
            (other, _) => other,
        }
    }

    fn over_column(&mut self, kind: Kind, columns: &Columns) -> String {
        let depth = self.dice.pick(&[0, 0, 1]);
        let key = self.expr(kind, columns, depth);
        if key.contains(".c") || key.contains(".v") { key } else { self.column(kind, columns) }
    }

    fn aggregate(&mut self, kind: Kind, columns: &Columns, is_fancy: bool) -> String {
        let function = match kind {
            Kind::Integer => self.dice.pick(&["count", "count", "min", "max"]),
            Kind::Numeric | Kind::Float => self.dice.pick(&["sum", "sum", "min", "max"]),
            Kind::Text | Kind::Date => self.dice.pick(&["min", "max"]),
            Kind::Bool => self.dice.pick(&["bool_and", "bool_or"]),
        };
        let (argument_kind, wrapper) = match (function, kind) {
            ("count", _) => (self.dice.pick(&KINDS), "BIGINT"),
            ("sum", Kind::Numeric) if self.dice.one_in(2) => (Kind::Integer, "NUMERIC(38,0)"),
            _ => (kind, ""),
        };
        let distinct = if is_fancy && self.dice.one_in(8) { "DISTINCT " } else { "" };
        let mut call = format!("{function}({distinct}{})", self.expr(argument_kind, columns, 1));
        if is_fancy && self.dice.one_in(8) {
            call += &format!(" FILTER (WHERE {})", self.expr(Kind::Bool, columns, 1));
        }
        if wrapper.is_empty() { call } else { format!("CAST({call} AS {wrapper})") }
    }

    /// Only those whose value does not depend on the order of ties.
    fn window(&mut self, kind: Kind, columns: &Columns) -> String {
        let call = match kind {
            Kind::Integer => self.dice.pick(&["rank()", "dense_rank()", "count(*)"]).to_owned(),
            Kind::Numeric => format!("sum({})", self.column(kind, columns)),
            Kind::Bool => format!("bool_or({})", self.column(kind, columns)),
            _ => format!("{}({})", self.dice.pick(&["min", "max"]), self.column(kind, columns)),
        };
        let [partition, order] = [(); 2].map(|()| {
            let kind = self.dice.pick(&KINDS);
            self.column(kind, columns)
        });
        format!(
            "{call} OVER (PARTITION BY {partition} ORDER BY {order} {})",
            self.dice.pick(&["", "DESC"])
        )
    }

    fn expr(&mut self, kind: Kind, columns: &Columns, depth: usize) -> String {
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
            ],
            Kind::Numeric => &[
                "({=} + {n})",
                "({n} - {=})",
                "({=} * {n})",
                "round({=}, 1)",
                "floor({=})",
                "CAST({n} AS NUMERIC(34,1))",
                "round({=} / 4, 6)",
            ],
            Kind::Float => &["({=} + {=})", "({=} * 2)", "({=} / 4)", "(- {=})"],
            Kind::Text => &["upper({=})", "substring({=}, 1, 2)", "({=} || {=})", "({=} || 'a')"],
            Kind::Date => &["({=} + 1)", "({=} - 400)"],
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
                "({t} LIKE 'a%')",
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
                Some("l") => literal(self.dice, any),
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
