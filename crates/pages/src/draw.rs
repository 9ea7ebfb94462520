//! A chart as SVG elements.

use std::error::Error;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::chart::{Chart, Point, is_finite};

/// These are Okabe and Ito's colours for colour-blind readers, adjusted to show on white and on
/// black.
pub(crate) const PALETTE: [RGBColor; 6] = [
    RGBColor(0x1f, 0x77, 0xc8),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xdb, 0xa5, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
];
/// This colour is replaced by that of the text around the chart.
const INK: RGBColor = BLACK;

// plotters rounds to whole units, so four of them make about a pixel on the screen.
const WIDTH: i32 = 1760;
const PLOT_HEIGHT: i32 = 1160;
const FONT: i32 = 52;
const LEGEND_ROW: i32 = 76;
const SWATCH: i32 = 88;
const STROKE: u32 = 7;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

#[derive(serde::Serialize)]
pub(crate) struct Drawing {
    title: String,
    width: i32,
    height: i32,
    /// This is the only markup that the templates take as it is.
    elements: String,
}

#[derive(Clone, Copy)]
struct Pen {
    colour: RGBAColor,
    width: u32,
    is_dashed: bool,
}

impl Pen {
    fn of_references() -> Self {
        Self { colour: INK.mix(0.55), width: 5, is_dashed: true }
    }

    fn stroke(self, area: &Area, path: Vec<(i32, i32)>) -> Drawn {
        let style = self.colour.stroke_width(self.width);
        match path[..] {
            [] => {}
            [alone] => area.draw(&Circle::new(alone, STROKE + 3, self.colour.filled()))?,
            _ if self.is_dashed => {
                area.draw(&plotters::element::DashedPathElement::new(path, 22, 14, style))?;
            }
            _ => area.draw(&PathElement::new(path, style))?,
        }
        Ok(())
    }
}

fn font() -> TextStyle<'static> {
    // plotters divides the size by this.
    ("sans-serif", f64::from(FONT) * 1.24).into_font().color(&INK)
}

fn tick(value: f64) -> String {
    if value.abs() >= 1e5 {
        return format!("{value:.1e}");
    }
    // Adding zero drops the sign of −0.
    ((value * 1e7).round() / 1e7 + 0.0).to_string().replace('-', "−")
}

impl Chart {
    pub(crate) fn drawing(&self) -> Drawing {
        let legend = self.legend();
        let height = legend.last().map_or(PLOT_HEIGHT, |(_, _, at)| at.1 + LEGEND_ROW / 2);
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32));
        self.draw(area.into_drawing_area(), &legend).expect("writing to a string cannot fail");
        // The first and the last line are the `svg` element's own tags.
        let inside = svg.find('\n').unwrap_or(0)..svg.rfind("</svg>").unwrap_or(0);
        let elements = svg[inside].replace(r##""#000000""##, r#""currentColor""#);
        Drawing { title: self.title.clone(), width: WIDTH, height, elements }
    }

    fn pens(&self) -> impl Iterator<Item = Pen> {
        self.lines.iter().enumerate().map(|(at, line)| {
            let index = line.colour.unwrap_or(at);
            let is_dashed = line.is_dashed || index >= PALETTE.len();
            Pen { colour: PALETTE[index % PALETTE.len()].into(), width: STROKE, is_dashed }
        })
    }

    /// Lays out the legend in rows under the plot, and returns each name with its position. Widths
    /// are estimated, as there is no font to measure with.
    fn legend(&self) -> Vec<(&str, Pen, (i32, i32))> {
        let references = self.references.iter().map(|it| (&it.0, Pen::of_references()));
        let entries = self.lines.iter().map(|line| &line.name).zip(self.pens()).chain(references);
        let (mut x, mut y) = (FONT, PLOT_HEIGHT + LEGEND_ROW / 2);
        let place = |(name, pen): (&'_ String, _)| {
            let width = SWATCH + FONT + name.chars().count() as i32 * FONT * 56 / 100;
            if x > FONT && x + width > WIDTH {
                (x, y) = (FONT, y + LEGEND_ROW);
            }
            x += width;
            (pen, (x - width, y))
        };
        let entries = Vec::from_iter(entries.filter(|entry| !entry.0.is_empty()));
        let places = entries.iter().copied().map(place);
        entries.iter().zip(places).map(|(entry, (pen, at))| (entry.0.as_str(), pen, at)).collect()
    }

    fn draw(&self, area: Area, legend: &[(&str, Pen, (i32, i32))]) -> Drawn {
        let [xs, ys] = self.ranges();
        let top = area.split_vertically(PLOT_HEIGHT).0;
        let mut plot = ChartBuilder::on(&top)
            .margin(FONT / 3)
            .margin_right(FONT)
            .x_label_area_size(3 * FONT)
            .y_label_area_size(9 * FONT / 2)
            .build_cartesian_2d(xs.clone(), ys.clone())?;
        let has_whole_x = self.has_whole_x();
        let x_tick = |x: &f64| Some(tick(*x)).filter(|it| !has_whole_x || !it.contains('.'));
        (plot.configure_mesh().x_labels(8).y_labels(7).max_light_lines(0))
            .x_label_formatter(&|x| x_tick(x).unwrap_or_default())
            .y_label_formatter(&|y| tick(*y))
            .set_all_tick_mark_size(12)
            .bold_line_style(INK.mix(0.12).stroke_width(3))
            .axis_style(INK.mix(0.5).stroke_width(3))
            .label_style(font())
            .x_desc(&self.x_label)
            .y_desc(&self.y_label)
            .draw()?;

        let place = |&(x, y): &Point| {
            plot.backend_coord(&(x.clamp(xs.start, xs.end), y.clamp(ys.start, ys.end)))
        };
        // Points within a pixel of the last are dropped, which keeps a long curve small.
        let path = |points: &[Point]| {
            let mut path = Vec::from_iter(points.iter().map(place));
            path.dedup_by(|a, b| (a.0 - b.0).abs() + (a.1 - b.1).abs() < 4);
            path
        };
        for (line, pen) in self.lines.iter().zip(self.pens()) {
            for run in line.band.split(|(x, [low, high])| !(x + low + high).is_finite()) {
                let lows = run.iter().map(|(x, edges)| (*x, edges[0]));
                let highs = run.iter().rev().map(|(x, edges)| (*x, edges[1]));
                if !run.is_empty() {
                    let outline = path(&Vec::from_iter(lows.chain(highs)));
                    area.draw(&Polygon::new(outline, pen.colour.mix(0.15)))?;
                }
            }
        }
        for (_, ends) in &self.references {
            if ends.iter().all(|(x, y)| !x.is_nan() && !y.is_nan()) {
                Pen::of_references().stroke(&area, path(ends))?;
            }
        }
        for (line, pen) in self.lines.iter().zip(self.pens()) {
            for run in line.points.split(|point| !is_finite(point)) {
                pen.stroke(&area, path(run))?;
            }
            for mark in line.marks.iter().filter(|mark| is_finite(mark)) {
                area.draw(&Circle::new(place(mark), 2 * STROKE + 2, pen.colour.filled()))?;
            }
        }
        let font = font().pos(Pos::new(HPos::Left, VPos::Center));
        for &(name, pen, (x, y)) in legend {
            pen.stroke(&area, vec![(x, y), (x + SWATCH - FONT / 2, y)])?;
            area.draw_text(name, &font, (x + SWATCH - FONT / 6, y))?;
        }
        Ok(area.present()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chart::Line;

    /// Counts the strokes that have the first line's colour.
    fn strokes(ys: &[f64]) -> usize {
        let line = Line::new("", (0..).map(f64::from).zip(ys.iter().copied()));
        Chart::new("", "", "").line(line).drawing().elements.matches("#1F77C8").count()
    }

    #[test]
    fn nan_leaves_a_gap_and_a_lone_point_still_shows() {
        assert_eq!(strokes(&[1.0, 2.0, 3.0, 4.0]), 1);
        assert_eq!(strokes(&[1.0, 2.0, f64::NAN, 4.0, 5.0, f64::INFINITY, 1.0]), 3);
    }

    #[test]
    fn empty_flat_and_huge_lines_are_drawn() {
        let lines: [&[f64]; 5] = [&[], &[f64::NAN], &[0.0], &[1e20; 2], &[f64::MIN, f64::MAX]];
        assert_eq!(lines.map(strokes), [0, 0, 1, 1, 1]);
    }
}
