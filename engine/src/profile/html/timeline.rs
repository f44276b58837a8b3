//! When each pipeline first and last worked, on each device.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use super::{Page, Text, duration, time_ms};

const MAX_TICKS: f64 = 8.0;
/// Of the whole time, so that any bar can be seen and clicked.
const LEAST_WIDTH: f64 = 0.006;

struct Bar {
    start_ms: f64,
    end_ms: f64,
    /// The index of its slowest node.
    slowest: usize,
}

impl Page<'_> {
    pub(super) fn timeline(&self, f: &mut Formatter) -> fmt::Result {
        let Some(times) = self.profile.times else { return Ok(()) };
        let devices = ["cpu", "gpu"].map(|device| (device, self.bars(device)));
        let ends = devices.iter().flat_map(|(_, bars)| bars).map(|bar| bar.end_ms);
        let whole_ms = ends.fold(times.total_ms.max(1e-3), f64::max);
        let starts = devices.iter().filter_map(|(_, bars)| bars.first()).map(|bar| bar.start_ms);
        let first_ms = starts.fold(whole_ms, f64::min);
        let percent = |ms: f64| 100.0 * ms / whole_ms;
        let power = 10f64.powf((whole_ms / MAX_TICKS).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step =
            steps.into_iter().find(|step| whole_ms / step <= MAX_TICKS).unwrap_or(10.0 * power);
        write!(
            f,
            "<section><h2>Timeline <span class='legend'>a bar for each pipeline</span></h2>"
        )?;
        write!(f, "<div class='timeline' style='--step:{:.3}%'>", percent(step))?;
        for (device, bars) in devices {
            write!(f, "<span class='chip {device}'>{device}</span><div class='lanes {device}'>")?;
            if device == "cpu" {
                let name = if times.queued_ms > 0.0 { "planning and queueing" } else { "planning" };
                write!(
                    f,
                    "<div class='before' style='width:{:.2}%'><span>{name}</span></div>",
                    percent(first_ms)
                )?;
            }
            let mut lane_ends: Vec<f64> = Vec::new();
            for Bar { start_ms, end_ms, slowest } in bars {
                let (node, shown_ms) =
                    (&self.profile.nodes[slowest], (end_ms - start_ms).max(LEAST_WIDTH * whole_ms));
                let lane =
                    lane_ends.iter().position(|end| *end <= start_ms).unwrap_or(lane_ends.len());
                lane_ends.resize(lane_ends.len().max(lane + 1), 0.0);
                lane_ends[lane] = start_ms + shown_ms;
                let (left, width, name) = (
                    percent(start_ms.min(whole_ms - shown_ms)),
                    percent(shown_ms),
                    Text(&node.executor),
                );
                write!(
                    f,
                    "<a href='#at-{}' style='grid-row:{};margin-left:{left:.2}%;width:{width:.2}%' ",
                    slowest + 1,
                    lane + 1
                )?;
                write!(
                    f,
                    "title='Pipeline {}, from {} to {}'>",
                    node.pipeline,
                    duration(start_ms),
                    duration(end_ms)
                )?;
                write!(f, "<span>{name}</span></a>")?;
            }
            write!(f, "</div>")?;
        }
        write!(f, "<div class='axis'>")?;
        let (unit, scale) = if step >= 1000.0 { ("s", 1e3) } else { ("ms", 1.0) };
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        for ms in (0..).map(|tick| f64::from(tick) * step).take_while(|ms| percent(*ms) < 95.0) {
            write!(
                f,
                "<span style='left:{:.2}%'>{:.decimals$} {unit}</span>",
                percent(ms),
                ms / scale
            )?;
        }
        write!(f, "</div></div></section>")
    }

    /// In the order of their starts.
    fn bars(&self, device: &str) -> Vec<Bar> {
        let (nodes, mut bars) = (&self.profile.nodes, BTreeMap::new());
        for (index, node) in nodes.iter().enumerate().filter(|(_, node)| node.device() == device) {
            let Some((start_ms, end_ms)) = node.work.and_then(|it| it.start_ms.zip(it.end_ms))
            else {
                continue;
            };
            let bar = bars.entry(node.pipeline).or_insert(Bar { start_ms, end_ms, slowest: index });
            (bar.start_ms, bar.end_ms) = (bar.start_ms.min(start_ms), bar.end_ms.max(end_ms));
            if time_ms(node) > time_ms(&nodes[bar.slowest]) {
                bar.slowest = index;
            }
        }
        let mut bars: Vec<Bar> = bars.into_values().collect();
        bars.sort_by(|a, b| a.start_ms.total_cmp(&b.start_ms));
        bars
    }
}
