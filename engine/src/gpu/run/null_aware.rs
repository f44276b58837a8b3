//! An IN that must tell NULL from false, and has several keys or further conditions.
//!
//! It becomes three plain mark joins over the same build rows. The first finds the equal rows. The
//! others find rows that differ only by a NULL, on the build side and then on the probe side, so
//! only rows with a NULL are ever paired by less than their whole key.

use datafusion::arrow::datatypes::DataType;

use super::shared::SharedRows;
use crate::plan::{Comparison, Device, Expr, Field, Join, JoinKey, JoinKind, Node, Op, Var};

/// Above any column of a plan.
const FIRST_MARK: u32 = 1 << 31;
/// Likewise, of its shared subplans.
pub const FIRST_BUILD: u32 = 1 << 31;

/// Whether the join only leads up to the one whose rows are counted.
pub fn is_partial(kind: &JoinKind) -> bool {
    matches!(kind, JoinKind::Mark { mark: Var(FIRST_MARK..), .. })
}

/// Splits each such join among the GPU nodes from `node` down.
pub fn split(node: &mut Node, builds: &mut SharedRows) {
    if node.device == Device::Cpu {
        return;
    }
    node.inputs.iter_mut().for_each(|input| split(input, builds));
    let Op::Join(Join { kind: JoinKind::Mark { mark, null_aware_keys }, keys, residual }) =
        &node.op
    else {
        return;
    };
    if *null_aware_keys == 0 || keys.len() == 1 && residual.is_none() {
        return;
    }
    let (aware, others) = keys.split_at(*null_aware_keys);
    let may_equal = |key: &JoinKey| {
        let differs = key.probe.clone().compare(Comparison::NotEqual, key.build.clone());
        Expr::case([(differs, Expr::boolean(false))], Expr::boolean(true))
    };
    // A lone key is the one that is NULL.
    let agreement = aware.iter().filter(|_| aware.len() > 1).map(may_equal);
    let agreement = Some(Expr::all_of(agreement.chain(residual.clone())))
        .filter(|all| all.as_bool() != Some(true));
    let with_null = |side: fn(&JoinKey) -> &Expr| {
        let has_null = Expr::any_of(aware.iter().map(|key| side(key).clone().is_null()));
        Expr::case([(has_null, Expr::integer(0))], Expr::null(DataType::Int32))
    };
    let loosely =
        |probe, build| ([others, &[JoinKey { probe, build }]].concat(), agreement.clone());
    let conditions = [
        (keys.clone(), residual.clone()),
        loosely(Expr::integer(0), with_null(|key| &key.build)),
        loosely(with_null(|key| &key.probe), Expr::integer(0)),
    ];

    let (build, mut rows) = (node.inputs.remove(1), node.inputs.remove(0));
    let number = builds.len() as u32;
    let id = FIRST_BUILD + number;
    let reader =
        Node::new(Op::Shared { id, sources: Vec::new() }, Vec::new(), build.output.clone());
    let reader = Node { device: Device::Gpu, estimated_rows: build.estimated_rows, ..reader };
    builds.add(id, build);
    let mut marks = Vec::new();
    for (mark, (keys, residual)) in (FIRST_MARK + 3 * number..).map(Var).zip(conditions) {
        let join = Join { kind: JoinKind::Mark { mark, null_aware_keys: 0 }, keys, residual };
        let estimated_rows = node.estimated_rows;
        rows = Node {
            id: node.id,
            device: Device::Gpu,
            estimated_rows,
            ..rows.join(reader.clone(), join)
        };
        marks.extend(rows.field(mark).map(Field::expr));
    }
    let is_in = (marks.remove(0), Expr::boolean(true));
    let value = Expr::case(
        [is_in, (Expr::any_of(marks), Expr::null(DataType::Boolean))],
        Expr::boolean(false),
    );
    (node.op, node.inputs) = (Op::Transform(vec![(*mark, value)]), vec![rows]);
}
