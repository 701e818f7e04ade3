//! A line chart, as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

/// Told apart with any colour vision.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

pub struct Plot {
    x: &'static str,
    pub y: &'static str,
    lines: Vec<(String, Vec<(f64, f64)>)>,
}

impl Plot {
    pub fn new(x: &'static str, y: &'static str) -> Plot {
        Plot { x, y, lines: Vec::new() }
    }

    pub fn add(&mut self, line: &str, x: f64, y: f64) {
        match self.lines.iter_mut().find(|(name, _)| name == line) {
            Some((_, points)) => points.push((x, y)),
            None => self.lines.push((line.to_owned(), vec![(x, y)])),
        }
    }

    pub fn draw(&self, file: &Path) -> Result<()> {
        let points = self.lines.iter().flat_map(|(_, points)| points);
        let (right, top) = points.fold((0.0, 0.0), |(right, top), (x, y)| (x.max(right), y.max(top)));
        let page = SVGBackend::new(file, (720, 360)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&page)
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(60)
            .build_cartesian_2d(0.0..right, 0.0..top * 1.15)?;
        let (font, number) = (("sans-serif", 16), |it: &f64| format!("{}", *it as f32));
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(self.x).y_desc(self.y).x_label_formatter(&number).y_label_formatter(&number);
        mesh.label_style(font).light_line_style(TRANSPARENT).draw()?;
        for ((name, points), colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
            let style = colour.stroke_width(2);
            let line = chart.draw_series(LineSeries::new(points.iter().copied(), style))?;
            line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperMiddle).label_font(font).draw()?;
        Ok(page.present()?)
    }
}
