//! The nodes as cards on a grid. A node's last input, which for a join is the side that streams,
//! stands under it, and its others to its right. So many joins make a tall picture and not a wide one.

use std::fmt::{self, Formatter};

use super::{Page, Text, time_ms};
use crate::profile::{Node, Profile, grouped};

const WIDTH: usize = 184;
const HEIGHT: usize = 50;
/// From one card to the next.
const ACROSS: usize = WIDTH + 60;
const DOWN: usize = HEIGHT + 28;
const MARGIN: usize = 12;
const THICKEST: f64 = 18.0;
/// A side input of no more nodes than this, and without branches, lies along one row.
const MAX_LYING: usize = 4;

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

/// Places the node at `top` and all below it, and returns the first free row.
fn place(profile: &Profile, top: usize, mut cell: Cell, cells: &mut [Cell]) -> usize {
    let mut next = Some(top);
    while let Some(index) = next {
        let (mut sides, mut row) = (profile.inputs(index).collect::<Vec<_>>(), cell.row);
        (cells[index], next) = (cell, sides.pop());
        for side in sides {
            let column = cell.column + 1;
            row = match chain(profile, side) {
                Some(length) => {
                    (0..length).for_each(|at| cells[side + at] = Cell { column: column + at, row });
                    row + 1
                }
                None => place(profile, side, Cell { column, row }, cells),
            };
        }
        cell.row = row.max(cell.row + 1);
    }
    cell.row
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
        let mut cells = vec![Cell::default(); nodes.len()];
        let row = place(self.profile, 0, Cell::default(), &mut cells) - 1;
        let (x, y) =
            Cell { column: cells.iter().map(|it| it.column).max().unwrap_or(0), row }.corner();
        let (width, height) = (x + WIDTH + MARGIN, y + HEIGHT + MARGIN);
        let kind = if nodes[0].actual_rows.is_some() { "rows" } else { "estimated rows" };
        write!(
            f,
            "<section><h2>Nodes <span class='legend'><b class='flow'></b>{kind}, flowing left and up"
        )?;
        if self.most_ms > 0.0 {
            write!(f, "<b class='scale'></b>time")?;
        }
        write!(f, "</span></h2><div class='tree'>")?;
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
    let clear = thickness as usize / 2 + 5;
    let (path, label_x, label_y, anchor) = if from.column == to.column {
        (format!("M{middle_x} {y}V{}", to_y + HEIGHT), middle_x + clear, y - 10, "start")
    } else if from.row == to.row {
        (format!("M{x} {middle_y}h-{gap}"), x - gap / 2, middle_y - clear, "middle")
    } else {
        // The further inputs of a union climb to it beside the edge of its last.
        let trunk = to_x + WIDTH - 24;
        let path = format!("M{x} {middle_y}H{}q-14 0-14-14V{}", trunk + 14, to_y + HEIGHT);
        (path, x - gap / 2, middle_y - clear, "middle")
    };
    write!(f, "<path d='{path}' stroke-width='{thickness:.1}'/>")?;
    write!(
        f,
        "<text x='{label_x}' y='{label_y}' text-anchor='{anchor}'>{}</text>",
        brief(rows(node))
    )
}
