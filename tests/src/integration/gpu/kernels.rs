//! Snapshots of generated kernels, which need no GPU. `INSTA_UPDATE=always` refreshes them.

use std::sync::Arc;

use penstock_shaders::layout::{
    Addressing, Argument, Call, Function, GroupLayout, JoinIndex, KeyCode, RowLayout, Slab,
    SlabFormat,
};
use penstock_shaders::{
    Arithmetic, Check, Class, Comparison, DatePart, Expr, Field, Items, Kernel, Memory, Op,
    Pipeline, PrefixSum, Range, Sink, Step, generate, validate,
};

fn memory(name: &str, pieces: usize) -> Memory {
    Memory::new(name, pieces, 1 << 25, Arc::new(name.to_owned()))
}

/// Adds a stored column of the values from 0 to `max` to a scan.
fn column(scan: &mut Step, name: &str, max: i128, nullable: bool) -> Argument {
    let range = Range { min: 0, max };
    let format = SlabFormat { width: max.ilog2() + 1, nullable };
    let slab = Slab { memory: memory(name, 1), format, bases_word: 4096, heap: None };
    Argument { field: scan.define(name, Expr::new(Op::Decode(slab), [], range.class())), range }
}

fn call(function: Function, class: Class) -> Call {
    Call { function, result: Field::of("result", &Expr::literal(0, class)) }
}

fn kernel(steps: &[&Step], sink: &Sink, large_scan: bool) -> Kernel {
    generate(&Pipeline { steps: steps.to_vec(), sink, large_scan })
}

/// The linked blocks are left out: they are the files under `shaders/wgsl`.
fn check(name: &str, description: &str, kernel: &Kernel) {
    let source = kernel.program.source();
    validate(&source).unwrap_or_else(|error| panic!("{error}"));
    let generated = source.split("// Linked blocks.").next().unwrap();
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(std::path::absolute("kernels").unwrap());
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.set_description(description);
    settings.bind(|| insta::assert_snapshot!(name, generated));
}

fn filtered_sum(day: i32, modes: &[i128]) -> Kernel {
    let mut scan = Step::new("Scan of sales");
    let date = column(&mut scan, "day", 4000, false);
    let mode = column(&mut scan, "mode", 6, false);
    let price = column(&mut scan, "price", 10_000_000, true);
    let mut filter = Step::new("Filter");
    let in_list = Op::InList { values: modes.into(), range: mode.range };
    filter.conditions = vec![
        date.field.expr().compare(Comparison::Less, Expr::literal(day, Class::I32)),
        Expr::new(in_list, [mode.field.expr()], Class::Bool),
    ];
    let groups = GroupLayout::new(&[], &[call(Function::Sum(price, None), Class::I64)], false);
    let mut reduce = Step::new("Reduce");
    let sink = groups.sink(&mut reduce, &memory("groups", 1), 1, false);
    kernel(&[&scan, &filter, &reduce], &sink, true)
}

#[test]
fn a_filtered_sum() {
    let sql = "SELECT sum(price) FROM sales WHERE day < 1000 AND mode IN (2, 5)";
    check("filtered_sum", sql, &filtered_sum(1000, &[2, 5]));
}

#[test]
fn literals_and_lists_are_data() {
    let (one, other) = (filtered_sum(1000, &[2, 5]), filtered_sum(2, &[0, 1, 2]));
    assert_eq!(one.program, other.program);
    assert_ne!(one.parameters, other.parameters);
}

#[test]
fn a_join_into_hashed_groups() {
    let mut scan = Step::new("Scan of sales");
    let order = column(&mut scan, "order", 600_000_000, false);
    let price = column(&mut scan, "price", 10_000_000, false);
    let keys = vec![KeyCode::new(order.range, false)];
    let addressing = Addressing::Ranked { ranks_word: 1 << 24 };
    let index = JoinIndex { memory: memory("index", 1), keys, addressing };
    let mut join = Step::new("Join");
    let located = index.locate(&mut join, &[order.field]);
    join.conditions.push(located.found);
    let customer = Field::of("customer", &Expr::literal(0, Class::I64));
    let payload = RowLayout::new(std::slice::from_ref(&customer));
    join.defines.extend(payload.load(&memory("payload", 2), &located.slot));

    let key = Argument { field: customer, range: Range { min: 0, max: 1 << 40 } };
    let calls = [
        call(Function::Count(price.field.clone()), Class::I64),
        call(Function::Max(price), Class::I32),
    ];
    let mut reduce = Step::new("Reduce");
    let sink = GroupLayout::new(&[key], &calls, true).sink(
        &mut reduce,
        &memory("groups", 1),
        1 << 20,
        false,
    );
    let sql = "SELECT count(*), max(price) FROM sales JOIN orders USING (order) GROUP BY customer";
    check("join_into_hashed_groups", sql, &kernel(&[&scan, &join, &reduce], &sink, true));
}

#[test]
fn guarded_arithmetic_over_a_small_scan() {
    let mut scan = Step::new("Scan of sales");
    let date = column(&mut scan, "day", 4000, false).field;
    let amount = column(&mut scan, "amount", 10_i128.pow(30), true).field;
    let mut transform = Step::new("Transform");
    let year = transform
        .define("year", Expr::new(Op::DatePart(DatePart::Year), [date.expr()], Class::I32));
    let limit = Range { min: 1 - 10_i128.pow(38), max: 10_i128.pow(38) - 1 };
    let square = amount.expr().apply(Arithmetic::Multiply, amount.expr(), Class::I128);
    let square = Expr { check: Some(Check { limit, code: 2 }), ..square };
    let ratio =
        Expr { checks_divisor: true, ..square.apply(Arithmetic::Divide, date.expr(), Class::I128) };
    let early = year.expr().compare(Comparison::Less, Expr::literal(1975, Class::I32));
    let result =
        transform.define("result", early.choose(ratio, Expr::new(Op::Null, [], Class::I128)));
    let mut filter = Step::new("Filter");
    filter.conditions.push(result.expr().is_not_null());
    let store = RowLayout::new(&[year, result]).store(&memory("rows", 1));
    let sql = "SELECT year(day), CASE WHEN year(day) < 1975 THEN amount * amount / day END AS result \
               FROM sales WHERE result IS NOT NULL";
    let sink = Sink::Append { store, capacity: 1000 };
    check("guarded_arithmetic", sql, &kernel(&[&scan, &transform, &filter], &sink, false));
}

#[test]
fn the_prefix_sum() {
    let sum = PrefixSum { memory: memory("items", 2), count: 100_000, items: Items::Words };
    let dispatches = sum.dispatches(&memory("totals", 1));
    assert!(dispatches.iter().all(|(kernel, _)| kernel.program == dispatches[0].0.program));
    validate(&dispatches[0].0.program.source()).unwrap_or_else(|error| panic!("{error}"));
}

#[test]
fn what_one_backend_lacks_is_refused() {
    let doubles = "enable wgpu_f64; @compute @workgroup_size(1) fn main() { var x = f64(1); }";
    assert!(validate(doubles).is_err());
}
