//! Merges subplans that emit the same rows into one that has the columns of all.
//!
//! The merged plan has new names throughout, and passes on every column, for `prune` to trim.

use hashbrown::HashMap;

use crate::plan::{
    Expr, ExprOp, Field, Gather, Join, JoinKind, Node, Op, Reduce, SortKey, Var, Vars, Window,
    WindowCall,
};

/// The merged plan's name for each column of one subplan.
pub type Names = HashMap<Var, Var>;

/// Whether `node` adds columns to its input and leaves its rows alone.
pub fn is_column_step(node: &Node) -> bool {
    matches!(node.op, Op::Transform(_) | Op::Gather(_))
}

/// `None` unless `nodes` provably emit the same rows. Fills in the `names` of each.
pub fn merge(nodes: &[&Node], names: &mut [Names], vars: &mut Vars) -> Option<Node> {
    if nodes.iter().flat_map(|node| node.exprs()).any(Expr::is_volatile) {
        return None;
    }
    let mut merger = Merger { nodes, names, vars };
    let merged = match nodes.iter().position(|node| is_column_step(node)) {
        Some(owner) => merger.column_step(owner)?,
        None => merger.operators()?,
    };
    // The others may have gained columns.
    let is_same_work = matches!(merged.op, Op::Filter(_) | Op::Join(_) | Op::Scan(_))
        && !nodes.iter().any(|it| is_column_step(it));
    let about = if is_same_work { nodes[0].about.clone() } else { merged.about.clone() };
    Some(Node { estimated_rows: nodes[0].estimated_rows, about, ..merged })
}

struct Merger<'a> {
    nodes: &'a [&'a Node],
    names: &'a mut [Names],
    vars: &'a mut Vars,
}

impl Merger<'_> {
    fn input(&mut self, side: usize) -> Option<Node> {
        let inputs: Vec<&Node> =
            self.nodes.iter().map(|node| node.inputs.get(side)).collect::<Option<_>>()?;
        merge(&inputs, self.names, self.vars)
    }

    /// What `describe` makes of every node, if it is the same.
    fn common<T: PartialEq>(&self, describe: impl Fn(&Node, &Names) -> Option<T>) -> Option<T> {
        let mut all =
            self.nodes.iter().zip(&*self.names).map(|(node, names)| describe(node, names));
        let first = all.next()??;
        all.all(|other| other.as_ref() == Some(&first)).then_some(first)
    }

    /// Names a column of subplan `owner`: as `known`, if the merged plan has it already, and
    /// otherwise anew, and then returns it.
    fn define(&mut self, owner: usize, field: &Field, known: Option<Var>) -> Option<Field> {
        let var = known.unwrap_or_else(|| self.vars.fresh());
        self.names[owner].insert(field.var, var);
        known.is_none().then(|| Field { var, ..field.clone() })
    }

    /// The other subplans need not have such a step here.
    fn column_step(&mut self, owner: usize) -> Option<Node> {
        let (step, mut below) = (self.nodes[owner], self.nodes.to_vec());
        below[owner] = &step.inputs[0];
        let input = merge(&below, self.names, self.vars)?;
        let steps = || {
            std::iter::successors(Some(&input), |node| node.inputs.first())
                .take_while(|node| is_column_step(node))
        };
        match &step.op {
            Op::Transform(columns) => {
                let mut added = Vec::new();
                for (var, expr) in columns {
                    let expr = renamed(expr, &self.names[owner])?;
                    let known = steps().find_map(|step| match &step.op {
                        Op::Transform(columns) => find(columns, &expr),
                        _ => None,
                    });
                    added.extend(
                        self.define(owner, step.field(*var)?, known).map(|field| (field, expr)),
                    );
                }
                Some(input.transform(added))
            }
            Op::Gather(gather) => {
                let row_id = *self.names[owner].get(&gather.row_id)?;
                let (mut columns, mut output) = (Vec::new(), input.output.clone());
                for (var, column) in &gather.columns {
                    let known = steps().find_map(|step| match &step.op {
                        Op::Gather(other) if other.row_id == row_id => find(&other.columns, column),
                        _ => None,
                    });
                    if let Some(field) = self.define(owner, step.field(*var)?, known) {
                        columns.push((field.var, *column));
                        output.push(field);
                    }
                }
                Some(Node::new(
                    Op::Gather(Gather { table: gather.table.clone(), row_id, columns }),
                    vec![input],
                    output,
                ))
            }
            _ => None,
        }
    }

    fn operators(&mut self) -> Option<Node> {
        let first = self.nodes[0];
        match &first.op {
            Op::Scan(_) | Op::Files(_) => self.leaves(),
            Op::Reduce(_) => self.reduces(),
            Op::UnionAll(_) => self.unions(),
            Op::Window(_) => self.windows(),
            Op::Join(_) => {
                let (probe, build) = (self.input(0)?, self.input(1)?);
                let join = self.common(|node, names| match &node.op {
                    Op::Join(join) if !matches!(join.kind, JoinKind::Mark { .. }) => {
                        renamed_join(join, names)
                    }
                    _ => None,
                })?;
                Some(probe.join(build, join))
            }
            Op::Filter(_) | Op::Sort { .. } | Op::Top { .. } => {
                let input = self.input(0)?;
                Some(input.under(self.common(|node, names| renamed_step(&node.op, names))?))
            }
            _ => None,
        }
    }

    fn leaves(&mut self) -> Option<Node> {
        let mut op = self.common(|node, _| {
            let mut op = node.op.clone();
            match &mut op {
                Op::Scan(scan) => scan.sources.clear(),
                Op::Files(files) => files.columns.clear(),
                _ => return None,
            }
            Some(op)
        })?;
        let mut output: Vec<Field> = Vec::new();
        for (owner, node) in self.nodes.iter().enumerate() {
            for (position, field) in node.output.iter().enumerate() {
                let place = match (&mut op, &node.op) {
                    (Op::Scan(all), Op::Scan(own)) => {
                        place_of(&mut all.sources, own.sources[position])
                    }
                    (Op::Files(all), Op::Files(own)) => {
                        place_of(&mut all.columns, own.columns[position])
                    }
                    _ => return None,
                };
                output.extend(self.define(owner, field, output.get(place).map(|known| known.var)));
            }
        }
        Some(Node::new(op, Vec::new(), output))
    }

    fn reduces(&mut self) -> Option<Node> {
        let input = self.input(0)?;
        let keys: Vec<Expr> = self.common(|node, names| match &node.op {
            Op::Reduce(reduce) => reduce.keys.iter().map(|(_, key)| renamed(key, names)).collect(),
            _ => None,
        })?;
        let keys: Vec<_> = keys.into_iter().map(|key| (self.vars.fresh(), key)).collect();
        let mut output: Vec<Field> =
            keys.iter().map(|(var, key)| Field::of(*var, "key", key)).collect();
        let mut merged = Reduce { keys, aggregates: Vec::new() };
        for (owner, node) in self.nodes.iter().enumerate() {
            let Op::Reduce(reduce) = &node.op else { return None };
            for mut aggregate in reduce.aggregates.iter().cloned() {
                aggregate.args = all_renamed(&aggregate.args, &self.names[owner])?;
                let known = merged.aggregates.iter().find(|known| {
                    (&known.function, &known.args, known.distinct)
                        == (&aggregate.function, &aggregate.args, aggregate.distinct)
                        && known.result.data_type == aggregate.result.data_type
                });
                if let Some(result) =
                    self.define(owner, &aggregate.result, known.map(|known| known.result.var))
                {
                    output.push(result.clone());
                    aggregate.result = result;
                    merged.aggregates.push(aggregate);
                }
            }
            self.names[owner]
                .extend(reduce.keys.iter().zip(&merged.keys).map(|(own, key)| (own.0, key.0)));
        }
        Some(Node::new(Op::Reduce(merged), vec![input], output))
    }

    fn windows(&mut self) -> Option<Node> {
        let input = self.input(0)?;
        let mut merged = self.common(|node, names| {
            let Op::Window(window) = &node.op else { return None };
            let partition = window
                .partition
                .iter()
                .map(|var| names.get(var).copied())
                .collect::<Option<_>>()?;
            Some(Window {
                partition,
                order: renamed_keys(&window.order, names)?,
                calls: Vec::new(),
            })
        })?;
        let mut output = input.output.clone();
        for (owner, node) in self.nodes.iter().enumerate() {
            let Op::Window(window) = &node.op else { return None };
            for mut call in window.calls.iter().cloned() {
                call.args = all_renamed(&call.args, &self.names[owner])?;
                for bound in call.frame.columns_mut() {
                    *bound = *self.names[owner].get(bound)?;
                }
                let is_same = |known: &&WindowCall| {
                    **known == WindowCall { result: known.result.clone(), ..call.clone() }
                };
                let known = merged.calls.iter().find(is_same).map(|known| known.result.var);
                if let Some(result) = self.define(owner, &call.result, known) {
                    output.push(result.clone());
                    merged.calls.push(WindowCall { result, ..call });
                }
            }
        }
        Some(Node::new(Op::Window(merged), vec![input], output))
    }

    fn unions(&mut self) -> Option<Node> {
        let arity =
            self.common(|node, _| matches!(node.op, Op::UnionAll(_)).then_some(node.inputs.len()))?;
        let inputs: Vec<Node> = (0..arity).map(|side| self.input(side)).collect::<Option<_>>()?;
        let (mut columns, mut output): (Vec<Vec<Var>>, Vec<Field>) = Default::default();
        for (owner, node) in self.nodes.iter().enumerate() {
            let Op::UnionAll(sources) = &node.op else { return None };
            for (position, field) in node.output.iter().enumerate() {
                let column =
                    sources.iter().map(|vars| self.names[owner].get(&vars[position]).copied());
                let place = place_of(&mut columns, column.collect::<Option<_>>()?);
                output.extend(self.define(owner, field, output.get(place).map(|known| known.var)));
            }
        }
        let sources = (0..arity).map(|side| columns.iter().map(|column| column[side]).collect());
        Some(Node::new(Op::UnionAll(sources.collect()), inputs, output))
    }
}

fn find<T: PartialEq>(columns: &[(Var, T)], wanted: &T) -> Option<Var> {
    columns.iter().find(|(_, definition)| definition == wanted).map(|(var, _)| *var)
}

/// Where `item` is in `list`, at whose end it goes if it is new.
fn place_of<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// Unlike `Expr::substitute`, this keeps facts that could not be derived again.
fn renamed(expr: &Expr, names: &Names) -> Option<Expr> {
    let op = match &expr.op {
        ExprOp::Column(var) => ExprOp::Column(*names.get(var)?),
        other => other.clone(),
    };
    let (data_type, facts) = (expr.data_type.clone(), expr.facts.clone());
    Some(Expr {
        op,
        args: all_renamed(&expr.args, names)?,
        data_type,
        facts,
        checked: expr.checked,
    })
}

fn all_renamed(exprs: &[Expr], names: &Names) -> Option<Vec<Expr>> {
    exprs.iter().map(|expr| renamed(expr, names)).collect()
}

fn renamed_join(join: &Join, names: &Names) -> Option<Join> {
    let mut join = join.clone();
    for expr in join
        .keys
        .iter_mut()
        .flat_map(|key| [&mut key.probe, &mut key.build])
        .chain(&mut join.residual)
    {
        *expr = renamed(expr, names)?;
    }
    Some(join)
}

fn renamed_keys(keys: &[SortKey], names: &Names) -> Option<Vec<SortKey>> {
    keys.iter().map(|key| Some(SortKey { var: *names.get(&key.var)?, ..*key })).collect()
}

fn renamed_step(op: &Op, names: &Names) -> Option<Op> {
    let mut op = op.clone();
    match &mut op {
        Op::Filter(conditions) => *conditions = all_renamed(conditions, names)?,
        Op::Sort { keys, .. } => *keys = renamed_keys(keys, names)?,
        Op::Top { .. } => {}
        _ => return None,
    }
    Some(op)
}
