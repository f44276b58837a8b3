//! Each query's ratio to the peer, as a bar that hangs from or stands on the line of 1.

const WIDTH: f64 = 760.0;
const LEFT: f64 = 50.0;
/// Told apart by most who are colour-blind too.
pub const COLOURS: [&str; 4] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"];
const TICKS: [f64; 6] = [0.0625, 0.125, 0.25, 0.5, 1.0, 2.0];

/// A device, and each query's number and ratio.
pub type Series = (String, Vec<(usize, f64)>);

fn height(ratio: f64) -> f64 {
    90.0 - 40.0 * ratio.log2().clamp(-4.25, 1.5)
}

pub fn svg(title: &str, all: &[Series]) -> String {
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} 290" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/><text x="{LEFT}" y="18">{title}</text>
"#
    );
    for tick in TICKS {
        let (y, colour) = (height(tick), if tick == 1.0 { "black" } else { "#ddd" });
        svg += &format!(
            "<path d=\"M{LEFT} {y}H{WIDTH}\" stroke=\"{colour}\"/><text x=\"{}\" y=\"{}\" text-anchor=\"end\">{tick}</text>\n",
            LEFT - 5.0,
            y + 4.0
        );
    }
    for (index, ((device, ratios), colour)) in all.iter().zip(COLOURS).enumerate() {
        let step = (WIDTH - LEFT) / ratios.len() as f64;
        let bar = 0.8 * step / all.len() as f64;
        svg += &format!(
            "<text x=\"{}\" y=\"18\" fill=\"{colour}\">■ {device}</text>\n",
            430 + 110 * index
        );
        for (place, (number, ratio)) in ratios.iter().enumerate() {
            let middle = LEFT + (place as f64 + 0.5) * step;
            let x = middle - 0.4 * step + (index as f64 + 0.5) * bar;
            svg += &format!(
                "<path d=\"M{x:.1} {}V{:.1}\" stroke=\"{colour}\" stroke-width=\"{bar:.1}\"/>\n",
                height(1.0),
                height(*ratio)
            );
            if index == 0 && (step > 20.0 || number % 5 == 0) {
                svg += &format!(
                    "<text x=\"{middle:.1}\" y=\"280\" text-anchor=\"middle\">{number}</text>\n"
                );
            }
        }
    }
    svg + "</svg>\n"
}
