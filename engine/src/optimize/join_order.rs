//! Picks the cheapest tree for a set of joins, from estimates alone.
//!
//! Dynamic programming over sets of relations by size, keeping only the cheapest sets of each
//! size. That is exhaustive for the joins that people write, and stays quick for the rest.

use std::rc::Rc;

use hashbrown::HashMap;

use super::sampled::Lift;

/// A bit for each relation.
pub type RelationSet = u128;

/// What one row costs on each side of a hash join, and as its output.
pub const PROBE_COST: f64 = 1.0;
pub const BUILD_COST: f64 = 2.0;
/// Rows that share a key need lists, and stop a probe from fusing with what follows it.
const SHARED_KEY_BUILD_COST: f64 = 6.0;
pub const OUTPUT_COST: f64 = 1.0;
/// Beside them, what it costs to group a row.
pub const REDUCE_COST: f64 = 3.0;
/// And to start one more pipeline.
pub const START_COST: f64 = 10_000.0;
/// Bounds the pairs of sets that are tried, and with that the time to plan.
const SEARCH_BUDGET: usize = 400_000;

pub struct Graph {
    pub relations: Vec<Relation>,
    /// Each is a set of columns that must all be equal, at most one to a relation.
    pub classes: Vec<Vec<KeyColumn>>,
    pub links: Vec<Link>,
    /// There are two relations, and the second is to be built.
    pub is_straight: bool,
}

pub struct Relation {
    pub rows: f64,
    pub unfiltered_rows: f64,
    pub semi: Option<Semi>,
}

/// The relation is the right side of a semi or anti join.
pub struct Semi {
    /// What its left side must hold.
    pub needs: RelationSet,
    /// The share of the left side's rows that it keeps.
    pub share: f64,
}

pub struct KeyColumn {
    pub relation: usize,
    pub domain: f64,
    /// Against each earlier column of its class.
    pub lifts: Vec<Lift>,
}

/// Any other condition over several relations.
pub struct Link {
    pub needs: RelationSet,
    pub share: f64,
    /// If it is an equality, the relations that each side mentions.
    pub key_sides: Option<[RelationSet; 2]>,
}

#[derive(Clone)]
pub struct Tree {
    pub set: RelationSet,
    pub rows: f64,
    cost: f64,
    /// The probe side, then the build side.
    pub sides: Option<Rc<[Tree; 2]>>,
}

/// The estimate of one join, and whether its second side is the one to build.
struct Joined {
    rows: f64,
    cost: f64,
    builds_right: bool,
    is_linked: bool,
}

fn holds(set: RelationSet, relation: usize) -> bool {
    set >> relation & 1 == 1
}

impl Graph {
    pub fn best_tree(&self) -> Tree {
        let count = self.relations.len();
        let leaf = |(index, relation): (usize, &Relation)| Tree {
            set: 1 << index,
            rows: relation.rows,
            cost: 0.0,
            sides: None,
        };
        let mut by_size: Vec<Vec<Tree>> =
            vec![Vec::new(), self.relations.iter().enumerate().map(leaf).collect()];
        let width = (SEARCH_BUDGET / (count * count)).isqrt().max(2);
        for size in 2..=count {
            // A cross join is tried only where nothing else makes a set of this size.
            let mut trees = self.trees_of_size(&by_size, size, true);
            if trees.is_empty() {
                trees = self.trees_of_size(&by_size, size, false);
            }
            trees.sort_by(|a, b| a.cost.total_cmp(&b.cost).then(a.set.cmp(&b.set)));
            trees.truncate(width);
            by_size.push(trees);
        }
        by_size.swap_remove(count).swap_remove(0)
    }

    fn trees_of_size(&self, by_size: &[Vec<Tree>], size: usize, only_linked: bool) -> Vec<Tree> {
        let mut best: HashMap<RelationSet, Tree> = HashMap::new();
        for right_size in 1..=size / 2 {
            for (left, right) in by_size[size - right_size]
                .iter()
                .flat_map(|left| by_size[right_size].iter().map(move |right| (left, right)))
            {
                let joined = (left.set & right.set == 0).then(|| self.join(left, right)).flatten();
                let Some(joined) = joined.filter(|joined| joined.is_linked || !only_linked) else {
                    continue;
                };
                let (set, cost) = (left.set | right.set, left.cost + right.cost + joined.cost);
                if best.get(&set).is_none_or(|known| cost < known.cost) {
                    let sides = if joined.builds_right { [left, right] } else { [right, left] };
                    let sides = Some(Rc::new(sides.map(Tree::clone)));
                    best.insert(set, Tree { set, rows: joined.rows.clamp(1.0, 1e30), cost, sides });
                }
            }
        }
        best.into_values().collect()
    }

    fn semi(&self, tree: &Tree) -> Option<&Semi> {
        self.relations[tree.set.trailing_zeros() as usize]
            .semi
            .as_ref()
            .filter(|_| tree.sides.is_none())
    }

    fn join(&self, left: &Tree, right: &Tree) -> Option<Joined> {
        if self.semi(left).is_some() || self.is_straight && left.set > right.set {
            return None;
        }
        let set = left.set | right.set;
        let (mut share, mut is_linked, mut is_hashed) = (1.0, false, false);
        let is_within = |needs: RelationSet, set: RelationSet| needs & !set == 0;
        for link in self.links.iter().filter(|link| is_within(link.needs, set)) {
            if !is_within(link.needs, left.set) && !is_within(link.needs, right.set) {
                share *= link.share;
                is_linked = true;
                is_hashed |= link.key_sides.is_some_and(|[a, b]| {
                    is_within(a, left.set) && is_within(b, right.set)
                        || is_within(b, left.set) && is_within(a, right.set)
                });
            }
        }
        if let Some(semi) = self.semi(right) {
            let (small, large) = (left.rows.min(right.rows), left.rows.max(right.rows));
            let rows = left.rows * semi.share * share;
            let cost = small * SHARED_KEY_BUILD_COST + large * PROBE_COST + rows * OUTPUT_COST;
            return is_within(semi.needs, left.set).then_some(Joined {
                rows,
                cost,
                builds_right: true,
                is_linked: true,
            });
        }

        let keys = self.keys([left, right]);
        let rows = left.rows * right.rows * share
            / keys.as_ref().map_or(1.0, |keys| keys.domain / keys.lift);
        let cost_building = |build: &Tree, probe: &Tree| match &keys {
            None if !is_hashed => build.rows * probe.rows + build.rows,
            Some(keys) if self.is_unique(build, keys) => {
                build.rows * BUILD_COST + probe.rows * PROBE_COST
            }
            _ => build.rows * SHARED_KEY_BUILD_COST + probe.rows * PROBE_COST,
        };
        let (right_cost, left_cost) = (cost_building(right, left), cost_building(left, right));
        Some(Joined {
            rows,
            cost: right_cost.min(left_cost) + rows * OUTPUT_COST,
            builds_right: right_cost <= left_cost || self.is_straight,
            // One row multiplies nothing, so it may join wherever that is cheapest.
            is_linked: is_linked || keys.is_some() || left.rows.min(right.rows) <= 1.0,
        })
    }

    fn keys(&self, sides: [&Tree; 2]) -> Option<Keys> {
        let [left, right] = sides.map(|side| side.set);
        let mut keys: Option<Keys> = None;
        let mut widest: f64 = 1.0;
        let mut lifts = Vec::new();
        for class in &self.classes {
            let narrowest = |set| {
                let own = (0..class.len()).filter(|key| holds(set, class[*key].relation));
                own.min_by(|a, b| class[*a].domain.total_cmp(&class[*b].domain))
            };
            let Some((left, right)) = narrowest(left).zip(narrowest(right)) else { continue };
            let (wide, side) =
                if class[left].domain > class[right].domain { (left, 0) } else { (right, 1) };
            let share = sides[side].rows / self.relations[class[wide].relation].rows;
            lifts.push(class[left.max(right)].lifts[left.min(right)].after_thinning(share));
            let (left, right) = (class[left].domain, class[right].domain);
            let keys =
                keys.get_or_insert(Keys { domain: 1.0, lift: 1.0, holders: RelationSet::MAX });
            keys.domain *= left.max(right);
            keys.holders &= class.iter().fold(0, |set, key| set | 1 << key.relation);
            widest = widest.max(left.max(right));
        }
        // The columns of a composite key are not independent: they make no more pairs than the
        // smallest relation that has them all has rows.
        let mut keys = keys?;
        keys.holders &= left | right;
        let pairs = self
            .members(keys.holders)
            .map(|relation| relation.unfiltered_rows)
            .fold(keys.domain, f64::min);
        (keys.domain, keys.lift) = (pairs.max(widest), Lift::joint(lifts.into_iter()));
        Some(keys)
    }

    /// Whether some relation of `tree` seems to have a row for each key, and not to have grown.
    fn is_unique(&self, tree: &Tree, keys: &Keys) -> bool {
        self.members(keys.holders & tree.set).any(|relation| {
            relation.unfiltered_rows <= 1.1 * keys.domain && tree.rows <= 1.1 * relation.rows
        })
    }

    fn members(&self, set: RelationSet) -> impl Iterator<Item = &Relation> {
        self.relations
            .iter()
            .enumerate()
            .filter(move |(index, _)| holds(set, *index))
            .map(|(_, relation)| relation)
    }
}

/// The equalities between two sides.
struct Keys {
    /// How many values they take together.
    domain: f64,
    lift: f64,
    /// The relations that have a column in every one.
    holders: RelationSet,
}
