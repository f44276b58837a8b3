//! Random queries, each with one right answer as a set of rows.

use super::dice::Dice;
use super::tables::{KINDS, Kind, Table, literal};

pub(super) type Columns = Vec<(String, Kind)>;

/// The kinds whose values do not depend on the order of additions.
pub(super) const EXACT: [Kind; 7] = [
    Kind::Integer,
    Kind::Integer,
    Kind::Integer,
    Kind::Numeric,
    Kind::Text,
    Kind::Date,
    Kind::Bool,
];
pub(super) const COMPARISONS: [&str; 7] = ["=", "=", "<>", "<", "<=", ">", ">="];

const DIRECTIONS: [&str; 4] = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"];

pub struct Query {
    pub sql: String,
    /// Whether it sorts by all of its columns.
    pub is_ordered: bool,
}

pub(super) struct Writer<'a> {
    /// Decides the query's shape, which no roll of `values` has any bearing on.
    pub dice: &'a mut Dice,
    values: &'a mut Dice,
    tables: &'a [Table],
    aliases: usize,
    has_large: bool,
}

pub fn generate(dice: &mut Dice, values: &mut Dice, tables: &[Table]) -> Query {
    let mut writer = Writer { dice, values, tables, aliases: 0, has_large: false };
    let is_ordered = writer.dice.one_in(5);
    let is_set = writer.dice.one_in(7);
    let kinds = writer.kinds(if is_ordered || is_set { &EXACT } else { &KINDS });
    let mut sql = if is_set { writer.set_operation(&kinds) } else { writer.select(&kinds, 1) };
    if is_ordered {
        let keys = (1..=kinds.len()).map(|at| format!("{at}{}", writer.dice.pick(&DIRECTIONS)));
        sql += &format!(" ORDER BY {}", keys.collect::<Vec<_>>().join(", "));
        let limit = format!(" LIMIT {}", 1 + writer.values.roll(9));
        let offset = format!("{limit} OFFSET {}", 1 + writer.values.roll(4));
        sql += &writer.dice.pick(&[String::new(), limit, offset]);
    }
    Query { sql, is_ordered }
}

impl Writer<'_> {
    fn kinds(&mut self, from: &[Kind]) -> Vec<Kind> {
        (0..1 + self.dice.roll(3)).map(|_| self.dice.pick(from)).collect()
    }

    /// A BOOL would fold away what stands around it, and so is part of the shape.
    pub fn literal(&mut self, kind: Kind) -> String {
        literal(if kind == Kind::Bool { self.dice } else { self.values }, kind)
    }

    fn set_operation(&mut self, kinds: &[Kind]) -> String {
        let mut sql = self.select(kinds, 0);
        for _ in 0..self.dice.pick(&[1, 1, 1, 2]) {
            let operator = self.dice.pick(&["UNION", "UNION", "EXCEPT", "INTERSECT"]);
            let all = self.dice.pick(&["", " ALL"]);
            sql += &format!(" {operator}{all} {}", self.select(kinds, 0));
        }
        sql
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
        let style = self.dice.roll(12);
        let (mut items, mut keys) = (Vec::new(), Vec::new());
        for (position, &kind) in kinds.iter().enumerate() {
            let item = match style {
                0..5 if self.dice.one_in(2) && kind != Kind::Float => {
                    keys.push(self.over_column(kind, &columns));
                    keys[keys.len() - 1].clone()
                }
                0..5 => self.aggregate(kind, &columns, true),
                5 | 7 => self.window(kind, &columns),
                8 if depth > 0 && position == 0 => self.subquery_value(kind, &columns),
                _ => self.expr(kind, &columns, 2),
            };
            items.push(format!("{item} AS v{position}"));
        }
        let mut tail = match self.dice.roll(8) {
            _ if keys.is_empty() => String::new(),
            0 => format!(" GROUP BY {} ({})", self.dice.pick(&["ROLLUP", "CUBE"]), keys.join(", ")),
            1 => format!(" GROUP BY GROUPING SETS (({}))", keys.join("), (")),
            _ => format!(" GROUP BY {}", keys.join(", ")),
        };
        if style == 0 {
            tail += &format!(
                " HAVING count(*) {} {}",
                self.dice.pick(&COMPARISONS),
                1 + self.values.roll(3)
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
        if depth > 0 && self.dice.one_in(16) {
            let (source, own) = self.relation(0);
            let operator = self.dice.pick(&["=", "=", "<"]);
            let (test, kind) = (self.link(operator, &own, &columns), self.dice.pick(&EXACT));
            let (value, tail) = match self.dice.one_in(2) {
                true => (self.aggregate(kind, &own, false), ""),
                false => (self.column(kind, &own), " ORDER BY 1 LIMIT 2"),
            };
            let (join, alias) =
                (self.dice.pick(&["JOIN", "LEFT JOIN"]), format!("l{}", self.aliases));
            from += &format!(
                " {join} LATERAL (SELECT {value} AS v0 FROM {source} WHERE {test}{tail}) AS {alias} ON true"
            );
            columns.push((format!("{alias}.v0"), kind));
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
            let is_set = self.dice.one_in(4);
            let query =
                if is_set { self.set_operation(&kinds) } else { self.select(&kinds, depth - 1) };
            (format!("({query})"), columns)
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

    fn subquery_value(&mut self, kind: Kind, outer: &Columns) -> String {
        if kind == Kind::Bool {
            return format!("({})", self.subquery_test(outer));
        }
        let (from, own) = self.relation(0);
        let operator = self.dice.pick(&["=", "=", ">="]);
        let test = self.link(operator, &own, outer);
        format!("(SELECT {} FROM {from} WHERE {test})", self.aggregate(kind, &own, false))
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
        match self.dice.roll(6) {
            4 => {
                let [value, member] = [outer, &own].map(|side| {
                    format!("{}, {}", self.column(kind, side), self.column(Kind::Integer, side))
                });
                format!("({value}) {not}IN (SELECT {member} FROM {from} WHERE {filter})")
            }
            5 => {
                let (value, member) = (self.column(kind, outer), self.column(kind, &own));
                let (test, quantifier) =
                    (self.dice.pick(&COMPARISONS), self.dice.pick(&["ANY", "ALL"]));
                format!("{value} {test} {quantifier} (SELECT {member} FROM {from} WHERE {filter})")
            }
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

    pub fn column(&mut self, kind: Kind, columns: &Columns) -> String {
        let fitting: Vec<&String> =
            columns.iter().filter(|(_, own)| *own == kind).map(|(name, _)| name).collect();
        if fitting.is_empty() { self.constant(kind) } else { self.dice.pick(&fitting).clone() }
    }

    /// A literal that is no position in a GROUP BY, and has a type of its own.
    pub fn constant(&mut self, kind: Kind) -> String {
        match (self.literal(kind), kind) {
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
            Kind::Numeric => self.dice.pick(&["sum", "sum", "min", "max", "avg"]),
            Kind::Float => self.dice.pick(&["sum", "min", "max", "avg", "var_pop", "stddev_samp"]),
            Kind::Text | Kind::Date => self.dice.pick(&["min", "max"]),
            Kind::Bool => self.dice.pick(&["bool_and", "bool_or"]),
        };
        let (argument_kind, wrapper) = match (function, kind) {
            ("count", _) => (self.dice.pick(&KINDS), "BIGINT"),
            ("sum", Kind::Numeric) if self.dice.one_in(2) => (Kind::Integer, "NUMERIC(38,0)"),
            ("var_pop" | "stddev_samp", _) => {
                (self.dice.pick(&[kind, Kind::Integer, Kind::Numeric]), "")
            }
            ("avg", Kind::Numeric) => (kind, "NUMERIC(38,3)"),
            _ => (kind, ""),
        };
        let distinct = if is_fancy && self.dice.one_in(8) { "DISTINCT " } else { "" };
        let mut call = format!("{function}({distinct}{})", self.expr(argument_kind, columns, 1));
        if is_fancy && self.dice.one_in(8) {
            call += &format!(" FILTER (WHERE {})", self.expr(Kind::Bool, columns, 1));
        }
        if wrapper.is_empty() { call } else { format!("CAST({call} AS {wrapper})") }
    }

    /// A call whose value depends on the order of ties is given an order that has none.
    fn window(&mut self, kind: Kind, columns: &Columns) -> String {
        let value = self.column(kind, columns);
        let (mut takes_frame, mut counts_rows) = (true, self.dice.one_in(2));
        let call = match (kind, self.dice.roll(5)) {
            (_, 0) => {
                (takes_frame, counts_rows) = (false, true);
                format!("{}({value}, {})", self.dice.pick(&["lag", "lead"]), self.dice.roll(3))
            }
            (_, 1) => {
                counts_rows = true;
                let calls = ["first_value($)", "last_value($)", "nth_value($, 2)"];
                self.dice.pick(&calls).replace('$', &value)
            }
            (Kind::Integer, 2 | 3) => {
                takes_frame = false;
                let by_row = self.dice.pick(&["row_number()", "ntile(3)"]);
                if counts_rows { by_row } else { self.dice.pick(&["rank()", "dense_rank()"]) }
                    .to_owned()
            }
            (Kind::Integer, _) => format!("count({value})"),
            (Kind::Float, 2) => {
                takes_frame = false;
                self.dice.pick(&["percent_rank()", "cume_dist()"]).to_owned()
            }
            (Kind::Numeric | Kind::Float, 2 | 3) => format!("sum({value})"),
            (Kind::Bool, _) => format!("bool_or({value})"),
            _ => format!("{}({value})", self.dice.pick(&["min", "max"])),
        };
        let units =
            if counts_rows { "ROWS" } else { self.dice.pick(&["RANGE", "RANGE", "GROUPS"]) };
        let has_frame = takes_frame && !self.dice.one_in(3);
        let [partition, mut order] = [true, !has_frame || units != "RANGE"].map(|is_any| {
            let kind = if is_any { self.dice.pick(&KINDS) } else { Kind::Integer };
            self.column(kind, columns)
        });
        order += self.dice.pick(&DIRECTIONS);
        if counts_rows {
            let tells_apart = |name: &&String| name.ends_with(".id") || name.contains(".v");
            let names = columns.iter().map(|(name, _)| name).filter(tells_apart);
            order.extend(names.map(|name| format!(", {name}")));
        }
        if has_frame {
            let (near, far) = (1 + self.values.roll(2), 2 + self.values.roll(3));
            let ends = [
                "UNBOUNDED PRECEDING".to_owned(),
                format!("{far} PRECEDING"),
                format!("{near} PRECEDING"),
                "CURRENT ROW".to_owned(),
                format!("{near} FOLLOWING"),
                format!("{far} FOLLOWING"),
                "UNBOUNDED FOLLOWING".to_owned(),
            ];
            let start = self.dice.roll(6);
            let end = (start + self.dice.roll(7 - start)).max(1);
            order += &format!(" {units} BETWEEN {} AND {}", ends[start], ends[end]);
        }
        let partition = self.dice.pick(&[format!("PARTITION BY {partition} "), String::new()]);
        format!("{call} OVER ({partition}ORDER BY {order})")
    }
}
