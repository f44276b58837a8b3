//! Shorthands for building expressions and nodes, which drop what is plainly redundant.

use datafusion::arrow::datatypes::DataType;

use super::{
    Arithmetic, Comparison, Device, Expr, ExprOp, Field, Join, JoinKind, Node, NodeId, Op, Range,
    Value, Var, Window, types,
};

impl Expr {
    pub fn literal(value: Value, data_type: DataType) -> Expr {
        Expr::new(ExprOp::Literal(value), Vec::new(), data_type)
    }

    pub fn null(data_type: DataType) -> Expr {
        Expr::literal(Value::Null, data_type)
    }

    pub fn boolean(value: bool) -> Expr {
        Expr::literal(Value::Bool(value), DataType::Boolean)
    }

    /// A whole number of the narrowest of INT, BIGINT and NUMERIC(38).
    pub fn integer(value: i128) -> Expr {
        let data_type = match Range::point(value).class() {
            super::Class::I32 => DataType::Int32,
            super::Class::I64 => DataType::Int64,
            _ => DataType::Decimal128(types::MAX_PRECISION, 0),
        };
        Expr::literal(Value::Int(value), data_type)
    }

    pub fn is_null_literal(&self) -> bool {
        self.as_literal() == Some(&Value::Null)
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self.as_literal() {
            Some(Value::Bool(value)) => Some(*value),
            _ => None,
        }
    }

    pub fn arithmetic(self, op: Arithmetic, right: Expr, data_type: DataType) -> Expr {
        match (op, right.as_integer()) {
            (Arithmetic::Add | Arithmetic::Subtract, Some(0))
            | (Arithmetic::Multiply | Arithmetic::Divide, Some(1)) => self.convert(data_type),
            _ => Expr::new(ExprOp::Arithmetic(op), vec![self, right], data_type),
        }
    }

    /// The same integer under another exact type.
    pub fn convert(self, data_type: DataType) -> Expr {
        if self.data_type == data_type {
            return self;
        }
        if self.op == ExprOp::Convert && !self.checked {
            return self.into_arg().convert(data_type);
        }
        let converted = Expr::new(ExprOp::Convert, vec![self], data_type);
        match converted.args[0].as_integer() {
            Some(value) if !converted.checked => {
                Expr::literal(Value::Int(value), converted.data_type)
            }
            _ => converted,
        }
    }

    /// The integer itself, where only its value matters and not its type.
    pub fn unconverted(self) -> Expr {
        let is_relabel = self.op == ExprOp::Convert && !self.checked;
        if is_relabel && self.args[0].class().is_integer() { self.into_arg() } else { self }
    }

    /// The first argument.
    pub fn into_arg(mut self) -> Expr {
        self.args.swap_remove(0)
    }

    pub fn compare(self, comparison: Comparison, right: Expr) -> Expr {
        Expr::new(ExprOp::Compare(comparison), vec![self, right], DataType::Boolean)
    }

    #[expect(clippy::wrong_self_convention, reason = "it builds SQL's IS NULL")]
    pub fn is_null(self) -> Expr {
        if !self.facts.nullable && !self.can_fail() || self.as_literal().is_some() {
            return Expr::boolean(self.is_null_literal());
        }
        Expr::new(ExprOp::IsNull, vec![self], DataType::Boolean)
    }

    pub fn negate(mut self) -> Expr {
        match self.op {
            ExprOp::Literal(Value::Bool(value)) => Expr::boolean(!value),
            ExprOp::Literal(_) => self,
            ExprOp::Not => self.into_arg(),
            ExprOp::Compare(comparison) => {
                self.op = ExprOp::Compare(comparison.negated());
                self
            }
            ExprOp::And => Expr::any_of(self.args.into_iter().map(Expr::negate)),
            ExprOp::Or => Expr::all_of(self.args.into_iter().map(Expr::negate)),
            _ => Expr::new(ExprOp::Not, vec![self], DataType::Boolean),
        }
    }

    pub fn all_of(terms: impl IntoIterator<Item = Expr>) -> Expr {
        Expr::connect(ExprOp::And, true, terms.into_iter().collect())
    }

    pub fn any_of(terms: impl IntoIterator<Item = Expr>) -> Expr {
        Expr::connect(ExprOp::Or, false, terms.into_iter().collect())
    }

    fn connect(op: ExprOp, identity: bool, terms: Vec<Expr>) -> Expr {
        let mut args = Vec::new();
        for term in terms {
            match term.as_bool() {
                Some(value) if value == identity => {}
                Some(_) => return term,
                None if term.op == op => args.extend(term.args),
                None => args.push(term),
            }
        }
        match args.len() {
            0 => Expr::boolean(identity),
            1 => args.swap_remove(0),
            _ => Expr::new(op, args, DataType::Boolean),
        }
    }

    /// The terms that must all hold.
    pub fn into_conjuncts(self) -> Vec<Expr> {
        match self.op {
            ExprOp::And => self.args,
            ExprOp::Literal(Value::Bool(true)) => Vec::new(),
            _ => vec![self],
        }
    }

    /// CASE, over results of the type of `otherwise`.
    pub fn case(branches: impl IntoIterator<Item = (Expr, Expr)>, mut otherwise: Expr) -> Expr {
        let mut args = Vec::new();
        for (when, then) in branches {
            match when.as_literal() {
                Some(Value::Bool(true)) => {
                    otherwise = then;
                    break;
                }
                Some(_) => {}
                None => args.extend([when, then]),
            }
        }
        if args.is_empty() {
            return otherwise;
        }
        let data_type = otherwise.data_type.clone();
        args.push(otherwise);
        Expr::new(ExprOp::Case, args, data_type)
    }

    /// This value, or `fallback` where it is NULL.
    pub fn or_else(self, fallback: Expr) -> Expr {
        Expr::case([(self.clone().is_null().negate(), self)], fallback)
    }

    /// Rebuilds the expression from the bottom up, passing each part through `change`.
    pub fn rewrite(self, change: &mut impl FnMut(Expr) -> Expr) -> Expr {
        let rebuilt = self.map_args(|arg| arg.rewrite(change));
        change(rebuilt)
    }

    /// The same operation over changed arguments, with its facts derived anew.
    pub fn map_args(self, change: impl FnMut(Expr) -> Expr) -> Expr {
        if self.args.is_empty() {
            return self;
        }
        Expr::new(self.op, self.args.into_iter().map(change).collect(), self.data_type)
    }

    /// Replaces the columns for which `value` has an expression.
    pub fn substitute(self, value: &impl Fn(Var) -> Option<Expr>) -> Expr {
        self.rewrite(&mut |expr| expr.as_var().and_then(value).unwrap_or(expr))
    }

    /// Whether `node` emits every column that this mentions.
    pub fn is_over(&self, node: &Node) -> bool {
        !self.any(&|expr| expr.as_var().is_some_and(|var| node.field(var).is_none()))
    }

    pub fn mentions_columns(&self) -> bool {
        self.any(&|expr| expr.as_var().is_some())
    }
}

impl Node {
    pub fn new(op: Op, inputs: Vec<Node>, output: Vec<Field>) -> Node {
        let (id, device, hint) = (NodeId::default(), Device::Cpu, Default::default());
        Node {
            id,
            op,
            inputs,
            output,
            estimated_rows: 0.0,
            device,
            fallback: None,
            about: None,
            hint,
            stretches: None,
        }
    }

    /// A node that passes on this one's columns.
    pub fn under(self, op: Op) -> Node {
        let output = self.output.clone();
        Node::new(op, vec![self], output)
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Node {
        if conditions.is_empty() { self } else { self.under(Op::Filter(conditions)) }
    }

    /// Adds computed columns.
    pub fn transform(self, columns: Vec<(Field, Expr)>) -> Node {
        if columns.is_empty() {
            return self;
        }
        let mut output = self.output.clone();
        let computed = columns.iter().map(|(field, expr)| (field.var, expr.clone())).collect();
        output.extend(columns.into_iter().map(|(field, _)| field));
        Node::new(Op::Transform(computed), vec![self], output)
    }

    /// Adds the results of window functions.
    pub fn window(self, window: Window) -> Node {
        let mut output = self.output.clone();
        output.extend(window.calls.iter().map(|call| call.result.clone()));
        Node::new(Op::Window(window), vec![self], output)
    }

    /// A join that emits every column it can.
    pub fn join(self, build: Node, join: Join) -> Node {
        let side = |node: &Node, padded: bool| {
            let mut fields = node.output.clone();
            fields.iter_mut().for_each(|field| field.facts.nullable |= padded);
            fields
        };
        let both =
            |pad_probe, pad_build| [side(&self, pad_probe), side(&build, pad_build)].concat();
        let output = match join.kind {
            JoinKind::Inner => both(false, false),
            JoinKind::Left => both(false, true),
            JoinKind::Right => both(true, false),
            JoinKind::Full => both(true, true),
            JoinKind::Semi | JoinKind::Anti => side(&self, false),
            JoinKind::BuildSemi | JoinKind::BuildAnti => side(&build, false),
            JoinKind::Mark { mark, null_aware_keys } => {
                let mut field = Field::of(mark, "mark", &Expr::boolean(false));
                field.facts.nullable = null_aware_keys > 0;
                [side(&self, false), vec![field]].concat()
            }
        };
        Node::new(Op::Join(join), vec![self, build], output)
    }

    /// Every expression that the node evaluates.
    pub fn exprs(&self) -> Vec<&Expr> {
        match &self.op {
            Op::Filter(conditions) => conditions.iter().collect(),
            Op::Transform(columns) => columns.iter().map(|(_, expr)| expr).collect(),
            Op::Join(join) => {
                let keys = join.keys.iter().flat_map(|key| [&key.probe, &key.build]);
                keys.chain(&join.residual).collect()
            }
            Op::Reduce(reduce) => {
                let args = reduce.aggregates.iter().flat_map(|aggregate| &aggregate.args);
                reduce.keys.iter().map(|(_, key)| key).chain(args).collect()
            }
            Op::Window(window) => window.calls.iter().flat_map(|call| &call.args).collect(),
            _ => Vec::new(),
        }
    }

    /// Calls `visit` for each input column that the node itself reads, as opposed to passes on.
    pub fn for_each_used_var(&self, visit: &mut impl FnMut(Var)) {
        self.exprs().into_iter().for_each(|expr| expr.for_each_var(visit));
        match &self.op {
            Op::Gather(gather) => visit(gather.row_id),
            Op::Sort { keys, .. } => keys.iter().for_each(|key| visit(key.var)),
            Op::Window(window) => {
                let order = window.order.iter().map(|key| key.var);
                let bounds = window.calls.iter().flat_map(|call| call.frame.columns());
                window.partition.iter().copied().chain(order).chain(bounds).for_each(visit);
            }
            Op::Unnest(items) => items.iter().for_each(|(_, list)| visit(*list)),
            Op::Recursive { .. } => {
                let columns = self.inputs.iter().flat_map(|input| &input.output);
                columns.for_each(|column| visit(column.var));
            }
            Op::UnionAll(columns) => columns.iter().flatten().copied().for_each(visit),
            _ => {}
        }
    }
}
