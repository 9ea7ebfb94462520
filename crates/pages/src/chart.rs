//! What a chart shows.

use std::ops::Range;

/// A point is an x and a y. A point that is not finite leaves a gap.
pub(crate) type Point = (f64, f64);

#[derive(Clone, Default)]
pub struct Line {
    /// Lines without a name are not in the legend.
    pub(crate) name: String,
    pub(crate) points: Vec<Point>,
    /// The band has a low and a high edge at each x.
    pub(crate) band: Vec<(f64, [f64; 2])>,
    pub(crate) marks: Vec<Point>,
    pub(crate) colour: Option<usize>,
    pub(crate) is_dashed: bool,
}

impl Line {
    pub fn new(name: impl Into<String>, points: impl IntoIterator<Item = Point>) -> Self {
        Self { name: name.into(), points: points.into_iter().collect(), ..Self::default() }
    }

    /// Shades from the low to the high edge at each x.
    pub fn band(self, band: impl IntoIterator<Item = (f64, [f64; 2])>) -> Self {
        Self { band: band.into_iter().collect(), ..self }
    }

    /// Puts dots of the line's colour at these points.
    pub fn marks(self, marks: impl IntoIterator<Item = Point>) -> Self {
        Self { marks: marks.into_iter().collect(), ..self }
    }

    /// Takes this colour of the palette, in place of the one at the line's own position.
    pub fn colour(self, index: usize) -> Self {
        Self { colour: Some(index), ..self }
    }

    pub fn dashed(self) -> Self {
        Self { is_dashed: true, ..self }
    }

    fn extent(&self) -> impl Iterator<Item = Point> {
        let edges = self.band.iter().flat_map(|&(x, edges)| edges.map(|y| (x, y)));
        self.points.iter().chain(&self.marks).copied().chain(edges).filter(is_finite)
    }
}

pub(crate) fn is_finite(point: &Point) -> bool {
    point.0.is_finite() && point.1.is_finite()
}

#[derive(Clone, Default)]
pub struct Chart {
    pub(crate) title: String,
    pub(crate) x_label: String,
    pub(crate) y_label: String,
    pub(crate) lines: Vec<Line>,
    /// Reference lines are grey, dashed and drawn behind the others. An infinite x is the chart's
    /// edge.
    pub(crate) references: Vec<(String, [Point; 2])>,
    x_range: Option<Range<f64>>,
    y_range: Option<Range<f64>>,
}

impl Chart {
    /// This many lines can be told apart by colour alone.
    pub const COLOURS: usize = crate::draw::PALETTE.len();

    pub fn new(title: impl Into<String>, x: impl Into<String>, y: impl Into<String>) -> Self {
        Self { title: title.into(), x_label: x.into(), y_label: y.into(), ..Self::default() }
    }

    /// Draws the outline of each group's histogram, over the same bins and as shares of the group.
    pub fn distributions(
        title: impl Into<String>,
        x: impl Into<String>,
        groups: impl IntoIterator<Item = (impl Into<String>, Vec<f64>)>,
    ) -> Self {
        let (names, mut groups): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
        groups.iter_mut().for_each(|values| values.retain(|value| value.is_finite()));
        let range = covering(groups.iter().flatten().copied());
        let fewest = groups.iter().map(Vec::len).filter(|&count| count > 0).min().unwrap_or(0);
        let bins = (2 * fewest.isqrt()).clamp(8, 32);
        let lines = names.into_iter().zip(&groups);
        Self::new(title, x, "share of the group")
            .lines(lines.map(|(name, values)| histogram(name.into(), values, &range, bins)))
    }

    pub fn line(self, line: Line) -> Self {
        self.lines([line])
    }

    pub fn lines(mut self, lines: impl IntoIterator<Item = Line>) -> Self {
        self.lines.extend(lines);
        self
    }

    /// Adds a straight line to compare the others with.
    pub fn reference(mut self, name: impl Into<String>, ends: [Point; 2]) -> Self {
        self.references.push((name.into(), ends));
        self
    }

    /// Adds a horizontal reference line across the whole chart.
    pub fn level(self, name: impl Into<String>, y: f64) -> Self {
        self.reference(name, [(f64::NEG_INFINITY, y), (f64::INFINITY, y)])
    }

    /// Fixes the range of the x axis. Without a range, an axis covers what is drawn.
    pub fn x_range(self, range: Range<f64>) -> Self {
        Self { x_range: Some(range), ..self }
    }

    pub fn y_range(self, range: Range<f64>) -> Self {
        Self { y_range: Some(range), ..self }
    }

    fn extent(&self) -> impl Iterator<Item = Point> {
        self.lines.iter().flat_map(Line::extent).chain(self.references.iter().flat_map(|it| it.1))
    }

    pub(crate) fn ranges(&self) -> [Range<f64>; 2] {
        let x = self.x_range.clone().unwrap_or_else(|| covering(self.extent().map(|it| it.0)));
        let y = self.y_range.clone().unwrap_or_else(|| covering(self.extent().map(|it| it.1)));
        // The margin keeps a line that runs along an edge clear of the axis.
        let margin = 0.02 * (y.end - y.start);
        [x, y.start - margin..y.end + margin]
    }

    /// Tells whether x counts something, such as layers, so that a tick between two numbers is
    /// nonsense.
    pub(crate) fn has_whole_x(&self) -> bool {
        self.x_range.is_none() && self.extent().all(|(x, _)| x == x.round())
    }
}

/// Returns the range of the finite values, widened if it is too narrow to have ticks.
fn covering(values: impl Iterator<Item = f64>) -> Range<f64> {
    let values = values.filter(|value| value.is_finite()).map(|value| value.clamp(-1e100, 1e100));
    let ends = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let (low, high) = ends.unwrap_or((0.0, 1.0));
    let size = high.abs().max(1.0);
    if high - low > 1e-5 * size { low..high } else { low - 0.1 * size..high + 0.1 * size }
}

fn histogram(name: String, values: &[f64], range: &Range<f64>, bins: usize) -> Line {
    let width = (range.end - range.start) / bins as f64;
    let mut counts = vec![0.0; bins];
    for value in values {
        counts[(((value - range.start) / width) as usize).min(bins - 1)] += 1.0;
    }
    let tops = counts.iter().enumerate().flat_map(|(bin, count)| {
        [bin, bin + 1].map(|edge| (range.start + edge as f64 * width, count / values.len() as f64))
    });
    let outline = [(range.start, 0.0)].into_iter().chain(tops.clone()).chain([(range.end, 0.0)]);
    Line::new(name, outline).band(tops.map(|(x, share)| (x, [0.0, share])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distributions_share_their_bins_and_leave_out_nan() {
        let groups = [("a", vec![0.0, 0.5, 1.5, f64::NAN, 2.5]), ("b", vec![8.0])];
        let chart = Chart::distributions("", "", groups);
        let bars = |at: usize| Vec::from_iter(chart.lines[at].points[1..17].iter().step_by(2));
        let (a, b) = (bars(0), bars(1));
        assert_eq!(a[..4], [&(0.0, 0.5), &(1.0, 0.25), &(2.0, 0.25), &(3.0, 0.0)]);
        assert_eq!(b[6..], [&(6.0, 0.0), &(7.0, 1.0)]);
    }
}
