//! Lowers text that has a dictionary to integer codes, so that neither executor needs to know
//! what a dictionary is beyond decoding one.
//!
//! A column that becomes codes keeps its name and changes its type. A function of one such
//! column is computed here, once for each entry, and becomes a lookup. If any entry fails, the
//! function stays as it was, to fail only for a row that reaches it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};

use super::{Optimizer, wrap};
use crate::exec::carrier::strict_cast;
use crate::plan::{
    AggregateFunction, Class, Comparison, Dictionary, Expr, ExprOp, Facts, Field, Node, Op,
    ScanSource, Value, Var, WindowCall, WindowFunction, types,
};
use crate::{Result, cpu, table};

/// A dictionary this small is worth a lookup however few rows are expected.
const ALWAYS_WORTH_ENTRIES: usize = 1 << 16;

impl Optimizer<'_> {
    pub(super) fn encode_text(&mut self, node: &mut Node) -> Result<()> {
        node.inputs.iter_mut().try_for_each(|input| self.encode_text(input))?;
        let encoder = Encoder::over(&node.inputs);
        // The node's own columns that have become codes.
        let mut coded: Vec<(Var, Arc<Dictionary>)> = Vec::new();
        let mut define = |var: Var, expr: &mut Expr| {
            *expr = encoder.cheapest(expr);
            coded.extend(expr.facts.dictionary.clone().map(|dictionary| (var, dictionary)));
        };
        match &mut node.op {
            Op::Scan(scan) => {
                let stored = table::find(self.snapshot, &scan.table)?;
                for (source, field) in scan.sources.iter_mut().zip(&node.output) {
                    if let (ScanSource::Column(column), Class::Text) = (*source, field.class())
                        && let Some(found) = self.tables.dictionary(stored, column)?
                    {
                        *source = ScanSource::Codes(column);
                        coded.push((field.var, found.dictionary.clone()));
                    }
                }
            }
            Op::Filter(conditions) => {
                conditions.iter_mut().for_each(|test| *test = encoder.plain(test))
            }
            Op::Transform(columns) => columns.iter_mut().for_each(|(var, expr)| define(*var, expr)),
            Op::Join(join) => {
                for key in &mut join.keys {
                    (key.probe, key.build) = encoder.pair(&key.probe, &key.build);
                }
                join.residual = join.residual.as_ref().map(|residual| encoder.plain(residual));
            }
            Op::Reduce(reduce) => {
                reduce.keys.iter_mut().for_each(|(var, key)| define(*var, key));
                for aggregate in &mut reduce.aggregates {
                    for arg in &mut aggregate.args {
                        match aggregate.function {
                            AggregateFunction::Min | AggregateFunction::Max => {
                                define(aggregate.result.var, arg);
                                set_dictionary(
                                    &mut aggregate.result,
                                    arg.facts.dictionary.as_ref(),
                                );
                            }
                            AggregateFunction::Count => *arg = encoder.cheapest(arg),
                            _ => *arg = encoder.plain(arg),
                        }
                    }
                }
            }
            Op::Window(window) => {
                for WindowCall { function, args, result, .. } in &mut window.calls {
                    let (keeps_value, takes_codes) = match function {
                        WindowFunction::Aggregate { function, .. } => (
                            matches!(function, AggregateFunction::Min | AggregateFunction::Max),
                            *function == AggregateFunction::Count,
                        ),
                        _ => (true, true),
                    };
                    for arg in args {
                        if keeps_value {
                            define(result.var, arg);
                            set_dictionary(result, arg.facts.dictionary.as_ref());
                        } else if takes_codes {
                            *arg = encoder.cheapest(arg);
                        } else if let Some(text) =
                            arg.as_var().and_then(|var| self.decoded(&mut node.inputs[0], var))
                        {
                            *arg = text.expr();
                        }
                    }
                }
            }
            Op::UnionAll(sources) => {
                for (vars, input) in sources.iter_mut().zip(&mut node.inputs) {
                    for var in vars {
                        *var = self.decoded(input, *var).map_or(*var, |text| text.var);
                    }
                }
            }
            _ => {}
        }
        for field in &mut node.output {
            let own =
                coded.iter().find(|(var, _)| *var == field.var).map(|(_, dictionary)| dictionary);
            set_dictionary(field, own.or(encoder.dictionary(field.var)));
        }
        Ok(())
    }

    /// If `var` is codes, makes `node` emit their text too.
    fn decoded(&mut self, node: &mut Node, var: Var) -> Option<Field> {
        let codes = node.field(var).filter(|field| field.facts.dictionary.is_some())?;
        let text = decode(codes.expr());
        let field = Field::of(self.vars.fresh(), &codes.name, &text);
        wrap(node, |input| input.transform(vec![(field.clone(), text)]));
        Some(field)
    }
}

fn set_dictionary(field: &mut Field, dictionary: Option<&Arc<Dictionary>>) {
    if let Some(dictionary) = dictionary {
        field.data_type = DataType::Int32;
        field.facts = Facts::of_codes(dictionary.clone(), field.facts.nullable);
    }
}

fn as_codes(mut codes: Expr, dictionary: &Arc<Dictionary>) -> Expr {
    codes.data_type = DataType::Int32;
    codes.facts = Facts::of_codes(dictionary.clone(), codes.facts.nullable);
    codes
}

fn decode(codes: Expr) -> Expr {
    Expr::new(ExprOp::Decode, vec![codes], types::TEXT)
}

fn lookup(index: Expr, table: impl IntoIterator<Item = i64>, data_type: DataType) -> Expr {
    Expr::new(ExprOp::Lookup(table.into_iter().collect()), vec![index], data_type)
}

/// Rewrites the expressions of one node.
struct Encoder {
    /// The input columns that are codes.
    coded: Vec<(Var, Arc<Dictionary>)>,
    input_rows: f64,
}

impl Encoder {
    fn over(inputs: &[Node]) -> Encoder {
        let fields = inputs.iter().flat_map(|input| &input.output);
        let coded = fields.filter_map(|field| Some((field.var, field.facts.dictionary.clone()?)));
        Encoder {
            coded: coded.collect(),
            input_rows: inputs.iter().map(|input| input.estimated_rows).sum(),
        }
    }

    fn dictionary(&self, var: Var) -> Option<&Arc<Dictionary>> {
        self.coded.iter().find(|(known, _)| *known == var).map(|(_, dictionary)| dictionary)
    }

    /// Codes where that is possible, and otherwise the value itself.
    fn cheapest(&self, expr: &Expr) -> Expr {
        self.codes(expr).unwrap_or_else(|| self.plain(expr))
    }

    /// Two values in forms that compare as they do.
    fn pair(&self, left: &Expr, right: &Expr) -> (Expr, Expr) {
        match self.codes_of_one_dictionary(&[left, right]).as_deref() {
            Some([left, right]) => (left.clone(), right.clone()),
            _ => (self.plain(left), self.plain(right)),
        }
    }

    /// The same value, computed from codes where that helps.
    fn plain(&self, expr: &Expr) -> Expr {
        if let Some(var) = expr.as_var() {
            return self
                .dictionary(var)
                .map_or_else(|| expr.clone(), |known| decode(as_codes(expr.clone(), known)));
        }
        match (&expr.op, expr.args.as_slice()) {
            (ExprOp::IsNull, [text]) if let Some(codes) = self.codes(text) => {
                return codes.is_null();
            }
            (ExprOp::Compare(comparison), [text, bound])
                if let (Some(_), Some(Value::Text(bound))) =
                    (text.as_var(), bound.as_literal())
                    && let Some(codes) = self.codes(text) =>
            {
                return compare_with_text(codes, *comparison, bound);
            }
            _ => {}
        }
        if let Some(looked_up) = self.tabulated(expr) {
            return if looked_up.facts.dictionary.is_some() {
                decode(looked_up)
            } else {
                looked_up
            };
        }
        let args = match (&expr.op, expr.args.as_slice()) {
            (_, []) => return expr.clone(),
            (ExprOp::Compare(_), [left, right]) => <[Expr; 2]>::from(self.pair(left, right)).into(),
            (_, args) => args.iter().map(|arg| self.plain(arg)).collect(),
        };
        Expr::new(expr.op.clone(), args, expr.data_type.clone())
    }

    /// A text as codes, if all that it can be is known now.
    fn codes(&self, text: &Expr) -> Option<Expr> {
        match &text.op {
            _ if text.class() != Class::Text => None,
            ExprOp::Column(var) => Some(as_codes(text.clone(), self.dictionary(*var)?)),
            ExprOp::Literal(Value::Text(only)) => {
                Some(as_codes(Expr::integer(0), &Arc::new(Dictionary::of([only.as_str()]))))
            }
            ExprOp::Literal(_) => {
                Some(as_codes(Expr::null(DataType::Int32), &Arc::new(Dictionary::of([""]))))
            }
            _ if let Some(looked_up) = self.tabulated(text) => Some(looked_up),
            ExprOp::Case => {
                let results: Vec<&Expr> =
                    text.args.iter().skip(1).step_by(2).chain(text.args.last()).collect();
                let mut results = self.codes_of_one_dictionary(&results)?;
                let otherwise = results.pop()?;
                let dictionary = otherwise.facts.dictionary.clone()?;
                let tests = text.args.iter().step_by(2).map(|test| self.plain(test));
                Some(as_codes(
                    Expr::case(
                        results.into_iter().zip(tests).map(|(then, when)| (when, then)),
                        otherwise,
                    ),
                    &dictionary,
                ))
            }
            _ => None,
        }
    }

    fn codes_of_one_dictionary(&self, texts: &[&Expr]) -> Option<Vec<Expr>> {
        let all: Vec<Expr> = texts.iter().map(|text| self.codes(text)).collect::<Option<_>>()?;
        let dictionaries: Vec<Arc<Dictionary>> =
            all.iter().filter_map(|codes| codes.facts.dictionary.clone()).collect();
        if dictionaries.iter().all(|dictionary| *dictionary == dictionaries[0]) {
            return Some(all);
        }
        let merged =
            Arc::new(Dictionary::of(dictionaries.iter().flat_map(|dictionary| dictionary.iter())));
        let remap = |(codes, own): (Expr, &Arc<Dictionary>)| {
            let mut table = own.iter().map(|text| merged.search(text).unwrap_or_default() as i64);
            let remapped = match codes.as_literal() {
                Some(Value::Null) => codes,
                Some(_) => Expr::integer(table.next().unwrap_or_default().into()),
                None => lookup(codes, table, DataType::Int32),
            };
            as_codes(remapped, &merged)
        };
        Some(all.into_iter().zip(&dictionaries).map(remap).collect())
    }

    /// A function of one coded column as a lookup, which yields codes if the function yields text.
    fn tabulated(&self, function: &Expr) -> Option<Expr> {
        let column = only_column(function)?;
        let (var, class) = (column.as_var()?, function.class());
        let dictionary = self.dictionary(var)?;
        let is_worthwhile = dictionary.len() <= ALWAYS_WORTH_ENTRIES.max(self.input_rows as usize);
        if !matches!(class, Class::Bool | Class::I32 | Class::I64 | Class::Text)
            || !is_worthwhile
            || function.is_volatile()
        {
            return None;
        }
        // NULL is one more entry, since a function such as COALESCE makes something of it.
        let mut entries: ArrayRef = Arc::new(dictionary.entries().clone());
        let mut index = as_codes(column.clone(), dictionary);
        if column.facts.nullable {
            entries =
                Arc::new(dictionary.iter().map(Some).chain([None]).collect::<StringViewArray>());
            index = index.or_else(Expr::integer(dictionary.len() as i128));
        }
        let results = cpu::evaluate(function, &[(var, entries.clone())], entries.len()).ok()?;

        let mut texts = None;
        let mut value = if class == Class::Text {
            let all = results.as_string_view().iter().map(Option::unwrap_or_default);
            let texts = texts.insert(Arc::new(Dictionary::of(all.clone())));
            lookup(
                index.clone(),
                all.map(|text| texts.search(text).unwrap_or_default() as i64),
                DataType::Int32,
            )
        } else {
            let integers = strict_cast(&results, &DataType::Int64).ok()?;
            let all = integers.as_primitive::<Int64Type>().iter();
            let filler = all.clone().flatten().next().unwrap_or(function.range().min as i64);
            let mut value = lookup(
                index.clone(),
                all.map(|entry| entry.unwrap_or(filler)),
                function.data_type.clone(),
            );
            // Columns above already have the function's class.
            value.facts.range = function.facts.range;
            value
        };
        if results.null_count() > 0 {
            let is_known = (0..results.len()).map(|entry| i64::from(results.is_valid(entry)));
            let (range, null) = (value.facts.range, Expr::null(value.data_type.clone()));
            value = Expr::case([(lookup(index, is_known, DataType::Boolean), value)], null);
            value.facts.range = range;
        }
        Some(match texts {
            Some(texts) => as_codes(value, &texts),
            None => value,
        })
    }
}

/// The column that `expr` mentions, if it mentions exactly one.
fn only_column(expr: &Expr) -> Option<&Expr> {
    fn search<'a>(expr: &'a Expr, found: &mut Option<&'a Expr>) -> bool {
        match expr.as_var() {
            Some(_) => found.get_or_insert(expr).as_var() == expr.as_var(),
            None => expr.args.iter().all(|arg| search(arg, found)),
        }
    }
    let mut found = None;
    if search(expr, &mut found) { found } else { None }
}

/// Codes are ranks, so a comparison with a constant text is one with a constant number.
fn compare_with_text(codes: Expr, comparison: Comparison, bound: &str) -> Expr {
    let place =
        codes.facts.dictionary.as_ref().map_or(Err(0), |dictionary| dictionary.search(bound));
    let bound = match (place, comparison) {
        (Ok(code), _) | (Err(code), Comparison::Less | Comparison::GreaterOrEqual) => code as i128,
        (Err(next), Comparison::LessOrEqual | Comparison::Greater) => next as i128 - 1,
        (Err(_), Comparison::Equal | Comparison::NotEqual) => -1,
    };
    codes.compare(comparison, Expr::integer(bound))
}
