//! A window that extends a named one, and has EXCLUDE.

use datafusion::sql::sqlparser::ast::{self, Expr, NamedWindowExpr, WindowType};

use crate::sql::semantics::builtins::FRAME_EXCLUSION;
use crate::sql::{names, syntax};

/// EXCLUDE has become a key of the partition, which such a window may not have. So it takes the
/// named one's keys and stands alone.
pub fn spell_out_extensions(select: &mut ast::Select) {
    let named = select.named_window.clone();
    let spell_out = |spec: &mut ast::WindowSpec| {
        let is_exclusion = matches!(&spec.partition_by[..],
            [Expr::Function(call)] if syntax::name_of(call).as_deref() == Some(FRAME_EXCLUSION));
        // Each can extend only one that was defined before it.
        for ast::NamedWindowDefinition(name, base) in named.iter().rev().filter(|_| is_exclusion) {
            if let NamedWindowExpr::WindowSpec(base) = base
                && spec.window_name.as_ref().map(names::identifier) == Some(names::identifier(name))
            {
                spec.window_name = base.window_name.clone();
                spec.partition_by.extend(base.partition_by.clone());
                spec.order_by.extend(base.order_by.clone());
            }
        }
    };
    for ast::NamedWindowDefinition(_, own) in &mut select.named_window {
        if let NamedWindowExpr::WindowSpec(spec) = own {
            spell_out(spec);
        }
    }
    syntax::for_each_own(select, |expr| {
        if let Expr::Function(ast::Function { over: Some(WindowType::WindowSpec(spec)), .. }) = expr
        {
            spell_out(spec);
        }
    });
}
