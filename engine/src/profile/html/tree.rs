//! The nodes as cards on a grid. A node's last input, which for a join is the side that streams,
//! stands under it, and its others to its right. So many joins make a tall picture and not a wide one.

use std::fmt::{self, Formatter};

use super::{Page, Text, time_ms};
use crate::profile::{Node, Profile, grouped};

const WIDTH: usize = 196;
const HEIGHT: usize = 50;
/// From one card to the next.
const ACROSS: usize = WIDTH + 56;
const DOWN: usize = HEIGHT + 30;
const MARGIN: usize = 12;
const ARROW: usize = 9;
const THICKEST: f64 = 18.0;
/// A side input of no more nodes than this, and without branches, lies along one row.
const MAX_LYING: usize = 4;
/// A picture with more scrolls within its frame.
const ROOMY: Cell = Cell { column: 6, row: 20 };

#[derive(Clone, Copy, Default)]
struct Cell {
    column: usize,
    row: usize,
}

impl Cell {
    fn corner(self) -> (usize, usize) {
        (MARGIN + self.column * ACROSS, MARGIN + self.row * DOWN)
    }
}

struct Grid<'a> {
    profile: &'a Profile,
    cells: Vec<Cell>,
    /// For each column, the row after its last card.
    free_rows: Vec<usize>,
}

impl Grid<'_> {
    fn of(profile: &Profile) -> Grid<'_> {
        let cells = vec![Cell::default(); profile.nodes.len()];
        let mut grid = Grid { profile, cells, free_rows: Vec::new() };
        grid.place(0, Cell::default());
        // The steps after the last join would leave the top right empty, so they turn into it.
        let head = (0..).take_while(|index| profile.inputs(*index).take(2).count() == 1).count();
        let turned = head.min(grid.free_rows.len()).saturating_sub(1);
        for (index, cell) in grid.cells.iter_mut().enumerate() {
            cell.column += turned.saturating_sub(index);
            cell.row = cell.row.saturating_sub(turned);
        }
        grid
    }

    fn put(&mut self, index: usize, cell: Cell) {
        self.free_rows.resize(self.free_rows.len().max(cell.column + 1), 0);
        (self.cells[index], self.free_rows[cell.column]) = (cell, cell.row + 1);
    }

    /// Places the node at `top` and all below it.
    fn place(&mut self, top: usize, Cell { column, mut row }: Cell) {
        let mut next = Some(top);
        while let Some(index) = next {
            let mut sides: Vec<usize> = self.profile.inputs(index).collect();
            next = sides.pop();
            let mut own_row = None;
            for side in sides {
                row = self.free_rows.iter().skip(column + 1).fold(row, |row, free| row.max(*free));
                own_row.get_or_insert(row);
                let beside = |steps| Cell { column: column + 1 + steps, row };
                match chain(self.profile, side) {
                    Some(length) => (0..length).for_each(|at| self.put(side + at, beside(at))),
                    None => self.place(side, beside(0)),
                }
            }
            self.put(index, Cell { column, row: own_row.unwrap_or(row) });
            row += 1;
        }
    }
}

/// The length of the subtree at `top`, if it is short and has no branch.
fn chain(profile: &Profile, top: usize) -> Option<usize> {
    let inputs = (top..top + MAX_LYING).map(|index| profile.inputs(index).take(2).count());
    let (last, inputs) = inputs.enumerate().find(|(_, inputs)| *inputs != 1)?;
    (inputs == 0).then_some(last + 1)
}

fn rows(node: &Node) -> u64 {
    node.actual_rows.unwrap_or(node.est_rows)
}

/// `1.2M`
fn brief(count: u64) -> String {
    match count.max(1).ilog10() / 3 {
        power @ 1..=4 if count >= 10_000 => {
            let scaled = count as f64 / 1000f64.powi(power as i32);
            let decimals = usize::from(scaled < 100.0);
            format!("{scaled:.decimals$}{}", ["k", "M", "G", "T"][power as usize - 1])
        }
        0 | 1 => grouped(count),
        _ => format!("{:.0e}", count as f64),
    }
}

impl Page<'_> {
    pub(super) fn tree(&self, f: &mut Formatter) -> fmt::Result {
        let nodes = &self.profile.nodes;
        let Grid { cells, free_rows, .. } = Grid::of(self.profile);
        let row = cells.iter().map(|cell| cell.row).max().unwrap_or(0);
        let (x, y) = Cell { column: free_rows.len() - 1, row }.corner();
        let (width, height) = (x + WIDTH + MARGIN, y + HEIGHT + MARGIN);
        let kind = if nodes[0].actual_rows.is_some() { "rows" } else { "estimated rows" };
        write!(f, "<section><h2>Nodes <span class='legend'><b class='flow'></b>{kind}")?;
        if self.most_ms > 0.0 {
            write!(f, "<b class='scale'></b>time")?;
        }
        let is_large = free_rows.len() > ROOMY.column || row > ROOMY.row;
        if is_large {
            write!(f, "<label><input type='checkbox' id='whole'> show all at once</label>")?;
        }
        write!(f, "</span></h2><div class='tree{}'>", if is_large { " large" } else { "" })?;
        write!(f, "<svg viewBox='0 0 {width} {height}' style='--width:{width}px'>")?;
        let most_rows = nodes.iter().map(rows).fold(1, u64::max) as f64;
        for (node, from) in nodes.iter().zip(&cells) {
            let thickness = 1.0 + (THICKEST - 1.0) * (rows(node) as f64 / most_rows).sqrt();
            node.parent.iter().try_for_each(|to| edge(f, node, *from, cells[*to], thickness))?;
        }
        cells.iter().enumerate().try_for_each(|(index, cell)| self.card(f, index, *cell))?;
        write!(f, "</svg></div></section>")
    }

    fn card(&self, f: &mut Formatter, index: usize, cell: Cell) -> fmt::Result {
        let (node, id, (x, y)) = (&self.profile.nodes[index], index + 1, cell.corner());
        let (heat, device) = (self.heat(time_ms(node)), node.device());
        write!(f, "<a class='card' id='at-{id}' href='#node-{id}' style='--heat:{heat:.2}'>")?;
        write!(f, "<foreignObject x='{x}' y='{y}' width='{WIDTH}' height='{HEIGHT}'><div>")?;
        write!(
            f,
            "<p><b>{}</b><span class='chip {device}'>{device}</span></p>",
            Text(&node.executor)
        )?;
        let subject = match (&node.about.scan, node.about.details.first()) {
            (Some(scan), _) => &scan.table.name,
            (None, Some((_, detail))) => detail,
            (None, None) => &node.comment,
        };
        // The card cuts it shorter still.
        let subject = Text(&subject[..subject.floor_char_boundary(120)]);
        let time = node.work.filter(|it| it.time_ms > 0.0).map(|it| super::duration(it.time_ms));
        write!(
            f,
            "<p><span title='{subject}'><i>{id}</i> {subject}</span><em>{}</em></p>",
            time.unwrap_or_default()
        )?;
        write!(f, "</div></foreignObject>")?;
        if self.findings_at(index).next().is_some() {
            write!(
                f,
                "<circle cx='{x}' cy='{y}' r='9'/><text class='mark' x='{x}' y='{}'>!</text>",
                y + 4
            )?;
        }
        writeln!(f, "</a>")
    }
}

fn edge(f: &mut Formatter, node: &Node, from: Cell, to: Cell, thickness: f64) -> fmt::Result {
    let ((x, y), (to_x, to_y)) = (from.corner(), to.corner());
    let (middle_x, middle_y, gap) = (x + WIDTH / 2, y + HEIGHT / 2, ACROSS - WIDTH);
    let (wing, below) = (thickness as usize / 2 + 4, to_y + HEIGHT + ARROW);
    let over = |x| (x, middle_y - wing - 3, "middle");
    // The line, then where its arrow's head starts and how that is turned from pointing up.
    let (line, head, (label_x, label_y, anchor)) = if from.column == to.column {
        (
            format!("M{middle_x} {y}V{below}"),
            (middle_x, below, 0),
            (middle_x + wing + 2, y - 7, "start"),
        )
    } else if from.column < to.column {
        let end = to_x - ARROW;
        (format!("M{} {middle_y}H{end}", x + WIDTH), (end, middle_y, 90), over(to_x - gap / 2))
    } else if from.row == to.row {
        let end = to_x + WIDTH + ARROW;
        (format!("M{x} {middle_y}H{end}"), (end, middle_y, 270), over(x - gap / 2))
    } else {
        // The further inputs of a union climb to it beside the edge of its last.
        let trunk = to_x + WIDTH - 24;
        let line = format!("M{x} {middle_y}H{}q-14 0-14-14V{below}", trunk + 14);
        (line, (trunk, below, 0), over(x - gap / 2))
    };
    write!(f, "<path d='{line}' stroke-width='{thickness:.1}'/>")?;
    write!(f, "<polygon points='-{wing},1 0,-{ARROW} {wing},1' ")?;
    write!(f, "transform='translate({} {}) rotate({})'/>", head.0, head.1, head.2)?;
    write!(
        f,
        "<text x='{label_x}' y='{label_y}' text-anchor='{anchor}'>{}</text>",
        brief(rows(node))
    )
}
