//! Takes a tree of inner, semi and anti joins apart into relations and conditions, and builds
//! the tree that `join_order` picks.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};

use super::Optimizer;
use super::conditions::{add_required, equality, implied_for, is_movable, sink, split_keys, terms};
use super::join_order::{Graph, KeyColumn, Link, Relation, RelationSet, Semi, Tree};
use super::push_down::{into_join, oriented_join, tighten_outer_join};
use crate::Result;
use crate::plan::{Class, Comparison, Expr, Join, JoinKey, JoinKind, Node, Op, Var};

/// Joins beyond this many form regions of their own.
const MAX_RELATIONS: usize = RelationSet::BITS as usize / 2;

#[derive(Default)]
struct Region {
    relations: Vec<Node>,
    /// In their written order.
    conditions: Vec<Condition>,
    /// The relation that emits each column.
    owners: HashMap<Var, RelationSet>,
    joins: usize,
    /// It is one STRAIGHT_JOIN, whose sides form regions of their own.
    is_straight: bool,
}

struct Condition {
    tests: Vec<Expr>,
    /// The relations that must be joined before it is tried.
    needs: RelationSet,
    /// For a semi or anti join, whose `tests` are its whole condition: its kind and right side.
    semi: Option<(JoinKind, usize)>,
}

/// Values that the conditions make equal, each with its relation.
type EqualValues = Vec<(usize, Expr)>;

impl Region {
    fn flatten(&mut self, mut node: Node, required: &mut HashSet<Var>) {
        tighten_outer_join(&mut node, required);
        let first = self.relations.len();
        let tests: Vec<Expr> = match &mut node.op {
            Op::Filter(own) => std::mem::take(own).into_iter().flat_map(terms).collect(),
            Op::Join(join)
                if matches!(join.kind, JoinKind::Inner | JoinKind::Semi | JoinKind::Anti)
                    && self.joins + 1 < MAX_RELATIONS
                    && !self.is_straight
                    && (self.joins == 0 || !node.hint.is_straight) =>
            {
                (self.joins, self.is_straight) = (self.joins + 1, node.hint.is_straight);
                join.residual.take().into_iter().flat_map(terms).collect()
            }
            _ => return self.add_relation(node),
        };
        if !matches!(node.op, Op::Join(Join { kind: JoinKind::Anti, .. })) {
            tests.iter().for_each(|test| add_required(test, required));
        }
        if let Op::Filter(_) = node.op {
            self.flatten(node.inputs.swap_remove(0), required);
        } else if let Some((left, right, join)) = into_join(node) {
            self.flatten(left, required);
            if join.kind != JoinKind::Inner {
                let semi = Some((join.kind, self.relations.len()));
                self.add_relation(right);
                return self.add_condition(tests, semi, first);
            }
            self.flatten(right, required);
        }
        tests.into_iter().for_each(|test| self.add_condition(vec![test], None, first));
    }

    fn add_relation(&mut self, node: Node) {
        let bit = 1 << self.relations.len();
        self.owners.extend(node.output.iter().map(|field| (field.var, bit)));
        self.relations.push(node);
    }

    fn mentioned(&self, expr: &Expr) -> RelationSet {
        let mut set = 0;
        expr.for_each_var(&mut |var| set |= self.owners[&var]);
        set
    }

    /// `first` is the first relation of the subtree on which the condition was written.
    fn add_condition(&mut self, tests: Vec<Expr>, semi: Option<(JoinKind, usize)>, first: usize) {
        let own = semi.as_ref().map_or(0, |(_, relation)| 1 << relation);
        let mut needs = tests.iter().fold(own, |set, test| set | self.mentioned(test));
        if tests.iter().any(Expr::is_volatile) {
            needs = (1 << self.relations.len()) - (1 << first);
        } else if needs == own {
            needs |= 1 << first;
        }
        // What can fail waits for every earlier condition that can remove one of its rows.
        while !tests.iter().all(is_movable) {
            let touching = self.conditions.iter().filter(|earlier| earlier.needs & needs != 0);
            let all = touching.fold(needs, |set, earlier| set | earlier.needs);
            if std::mem::replace(&mut needs, all) == all {
                break;
            }
        }
        self.conditions.push(Condition { tests, needs, semi });
    }

    /// The relations that the conditions mention, in an order that owes nothing to any FROM list:
    /// those of the last condition, which is the outermost, come after their neighbours.
    fn in_order_of_mention(&self) -> Vec<usize> {
        let (mut order, mut done) = (Vec::new(), 0);
        let mention = |condition: &Condition, order: &mut Vec<usize>| {
            for test in &condition.tests {
                test.for_each_var(&mut |var| {
                    let relation = self.owners[&var].trailing_zeros() as usize;
                    order.extend((!order.contains(&relation)).then_some(relation));
                });
            }
        };
        for first in self.conditions.iter().rev() {
            mention(first, &mut order);
            while let Some(&relation) = order.get(done) {
                let own = self.conditions.iter().rev().filter(|it| it.needs >> relation & 1 == 1);
                own.for_each(|condition| mention(condition, &mut order));
                done += 1;
            }
        }
        order.reverse();
        order
    }

    /// So that ties in cost fall the same way however the relations were listed.
    fn renumber(&mut self) {
        let order = self.in_order_of_mention();
        let mut relations: Vec<_> = self.relations.drain(..).enumerate().collect();
        relations.sort_by_cached_key(|(old, node)| {
            order.iter().position(|it| it == old).ok_or_else(|| words_of(node))
        });
        let mut numbers = vec![0; relations.len()];
        for (old, node) in relations {
            numbers[old] = self.relations.len();
            self.add_relation(node);
        }
        for Condition { needs, semi, .. } in &mut self.conditions {
            *needs = numbers.iter().enumerate().map(|(old, new)| (*needs >> old & 1) << new).sum();
            semi.iter_mut().for_each(|(_, right)| *right = numbers[*right]);
        }
    }

    /// Removes the equalities between two relations, and gathers their values into classes, so
    /// that any two relations of a class can be joined directly.
    fn take_equalities(&mut self) -> Vec<EqualValues> {
        let mut classes: Vec<EqualValues> = Vec::new();
        for condition in std::mem::take(&mut self.conditions) {
            let member = |value: &Expr| {
                let set = self.mentioned(value);
                let fits =
                    set.is_power_of_two() && value.class() != Class::Opaque && is_movable(value);
                fits.then(|| (set.trailing_zeros() as usize, value.clone()))
            };
            let sides =
                condition.tests.first().and_then(equality).filter(|_| condition.semi.is_none());
            let Some((left, right)) = sides
                .and_then(|[left, right]| member(left).zip(member(right)))
                .filter(|(left, right)| left.0 != right.0)
            else {
                self.conditions.push(condition);
                continue;
            };
            let mut merged = vec![left, right];
            let linked =
                |class: &mut EqualValues| merged[..2].iter().any(|member| class.contains(member));
            let linked: Vec<EqualValues> = classes.extract_if(.., linked).collect();
            for member in linked.into_iter().flatten() {
                if !merged.contains(&member) {
                    merged.push(member);
                }
            }
            classes.push(merged);
        }
        classes
    }

    /// Removes and returns the conditions that `relation` can meet by itself.
    fn take_own(&mut self, relation: usize, classes: &mut [EqualValues]) -> Vec<Expr> {
        let (bit, node) = (1 << relation, &self.relations[relation]);
        let mut own = Vec::new();
        for condition in &mut self.conditions {
            match condition.semi {
                None if condition.needs == bit => own.append(&mut condition.tests),
                None if condition.needs & bit != 0 => {
                    own.extend(
                        condition
                            .tests
                            .iter()
                            .filter_map(|test| implied_for(test, node))
                            .flat_map(terms),
                    );
                }
                Some((_, right)) if right == relation => {
                    let tests = std::mem::take(&mut condition.tests);
                    let sunk;
                    (sunk, condition.tests) = sink(tests, |test| test.is_over(node));
                    own.extend(sunk);
                }
                _ => {}
            }
        }
        self.conditions.retain(|condition| condition.semi.is_some() || !condition.tests.is_empty());
        for class in classes {
            let mut members = class
                .extract_if(.., |(owner, _)| *owner == relation)
                .collect::<Vec<_>>()
                .into_iter();
            if let Some(first) = members.next() {
                own.splice(
                    ..0,
                    members.map(|(_, other)| first.1.clone().compare(Comparison::Equal, other)),
                );
                class.push(first);
            }
        }
        own
    }
}

/// Tells one subplan from another.
fn words_of(node: &Node) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    node.walk(&mut |part| {
        words.extend(part.output.iter().map(|field| field.name.clone()));
        if let Op::Filter(conditions) = &part.op {
            words.extend(conditions.iter().map(|condition| part.printed(condition)));
        }
    });
    words
}

impl Optimizer<'_> {
    pub(super) fn order_joins(&mut self, node: Node, conditions: Vec<Expr>) -> Result<Node> {
        let mut region = Region::default();
        region.flatten(node.filter(conditions), &mut HashSet::new());
        if !region.is_straight {
            region.renumber();
        }
        let mut classes = region.take_equalities();
        let own: Vec<_> =
            (0..region.relations.len()).map(|index| region.take_own(index, &mut classes)).collect();
        classes.sort_by_cached_key(|class| class.iter().map(|it| it.0).collect::<Vec<_>>());
        let relations = std::mem::take(&mut region.relations).into_iter().zip(own);
        region.relations =
            relations.map(|(node, own)| self.push_down(node, own)).collect::<Result<_>>()?;

        let tree = self.graph(&region, &classes).best_tree();
        let mut relations: Vec<Option<Node>> = region.relations.into_iter().map(Some).collect();
        Ok(self.build(&tree, &mut relations, &mut region.conditions, &classes))
    }

    fn graph(&self, region: &Region, classes: &[EqualValues]) -> Graph {
        let estimates = &self.estimates;
        let relation = |node: &Node| Relation {
            rows: node.estimated_rows,
            unfiltered_rows: estimates.unfiltered_rows(node),
            semi: None,
        };
        let mut relations: Vec<Relation> = region.relations.iter().map(relation).collect();
        let key_columns = |class: &EqualValues| {
            let rows = |relation: &usize| relations[*relation].unfiltered_rows;
            let keys: Vec<_> =
                class.iter().map(|(at, value)| estimates.key(value, rows(at))).collect();
            let column = |(index, (relation, value)): (usize, &(usize, Expr))| KeyColumn {
                relation: *relation,
                domain: estimates.domain(value, rows(relation)),
                lifts: keys[..index].iter().map(|earlier| earlier.lift(&keys[index])).collect(),
            };
            class.iter().enumerate().map(column).collect()
        };
        let classes = classes.iter().map(key_columns).collect();
        let mut links = Vec::new();
        for condition in &region.conditions {
            let share = estimates.share_of_all(&condition.tests);
            match &condition.semi {
                Some((kind, right)) => {
                    let matches = relations[*right].rows * share;
                    let share = super::estimate::share_kept(*kind == JoinKind::Semi, matches);
                    relations[*right].semi =
                        Some(Semi { needs: condition.needs & !(1 << right), share });
                }
                None => {
                    let sides = equality(&condition.tests[0])
                        .map(|sides| sides.map(|side| region.mentioned(side)));
                    links.push(Link { needs: condition.needs, share, key_sides: sides });
                }
            }
        }
        Graph { relations, classes, links, is_straight: region.is_straight }
    }

    fn build(
        &mut self,
        tree: &Tree,
        relations: &mut [Option<Node>],
        conditions: &mut Vec<Condition>,
        classes: &[EqualValues],
    ) -> Node {
        let Some([probe_tree, build_tree]) = tree.sides.as_deref() else {
            let Some(node) = relations[tree.set.trailing_zeros() as usize].take() else {
                unreachable!("a tree holds each relation once")
            };
            return node;
        };
        let probe = self.build(probe_tree, relations, conditions, classes);
        let build = self.build(build_tree, relations, conditions, classes);
        let is_semi = |condition: &Condition| {
            condition.semi.as_ref().is_some_and(|(_, right)| 1 << right == build_tree.set)
        };
        let semi = conditions.iter().position(is_semi).map(|position| conditions.remove(position));
        let is_due = |condition: &mut Condition| {
            condition.semi.is_none() && condition.needs & !tree.set == 0
        };
        let due: Vec<Expr> =
            conditions.extract_if(.., is_due).flat_map(|condition| condition.tests).collect();

        if let Some(Condition { tests, semi: Some((kind, _)), .. }) = semi {
            let joined = oriented_join(kind, probe, build, Vec::new(), tests);
            return self.filtered(joined, due);
        }
        let member = |class: &EqualValues, side: &Tree| {
            class
                .iter()
                .find(|(relation, _)| side.set >> relation & 1 == 1)
                .map(|(_, value)| value.clone())
        };
        let equal = classes
            .iter()
            .filter_map(|class| member(class, probe_tree).zip(member(class, build_tree)));
        let equal = equal.map(|(probe, build)| probe.compare(Comparison::Equal, build));
        let (keys, residual): (Vec<JoinKey>, _) =
            split_keys(equal.chain(due).collect(), &probe, &build);
        // After a hash join the rest is a filter like any other. A loop join must not emit first.
        let (residual, above) = match residual {
            Some(residual) if !keys.is_empty() => (None, residual.into_conjuncts()),
            residual => (residual, Vec::new()),
        };
        let mut joined = probe.join(build, Join { kind: JoinKind::Inner, keys, residual });
        joined.estimated_rows =
            (tree.rows / self.estimates.share_of_all(&above).max(1e-6)).max(1.0);
        Node { estimated_rows: tree.rows, ..joined.filter(above) }
    }
}
