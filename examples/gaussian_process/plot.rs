//! Draws the observations and the true function, over the prediction and its uncertainty.

use std::iter::zip;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use gradix::Tensor;
use plotters::prelude::*;

use crate::{Data, truth};

const FONT: &str = "sans-serif";
const FITTED: RGBColor = RGBColor(0, 114, 178);
const TRUE: RGBColor = RGBColor(213, 94, 0);

/// `guess` is the mean at `at` before fitting, and `fit` the mean and the deviation after.
pub fn save(
    file: &Path,
    data: &Data,
    at: &Tensor<f64>,
    guess: &Tensor<f64>,
    fit: &[Tensor<f64>; 2],
) -> Result<()> {
    plotters::style::register_font(FONT, FontStyle::Normal, epaint_default_fonts::UBUNTU_LIGHT)
        .map_err(|_| anyhow!("cannot load the plot's font"))?;
    let mut svg = String::new();
    draw(SVGBackend::with_string(&mut svg, (900, 500)), data, at, guess, fit)?;
    std::fs::write(file, svg).with_context(|| format!("cannot write {}", file.display()))
}

fn draw(
    backend: SVGBackend,
    data: &Data,
    at: &Tensor<f64>,
    guess: &Tensor<f64>,
    [mean, deviation]: &[Tensor<f64>; 2],
) -> Result<()> {
    let area = backend.into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("A Gaussian process fitted to noisy values", (FONT, 24))
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(55)
        .build_cartesian_2d(at.min(..).item()..at.max(..).item(), -2.5..3.5)?;
    chart.configure_mesh().disable_mesh().label_style((FONT, 16)).x_desc("x").y_desc("y").draw()?;

    let curve = |y: &Tensor<f64>| zip(at.to_vec(), y.to_vec());
    let outline = curve(&(mean + 2.0 * deviation)).chain(curve(&(mean - 2.0 * deviation)).rev());
    let shade = FITTED.mix(0.15).filled();
    chart
        .draw_series([Polygon::new(Vec::from_iter(outline), shade)])?
        .label("two standard deviations")
        .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 20, y + 5)], shade));
    for (label, y, style) in [
        ("mean, first guess", guess, FITTED.mix(0.45).stroke_width(1)),
        ("mean, fitted", mean, FITTED.stroke_width(2)),
        ("true function", &truth(at), TRUE.stroke_width(1)),
    ] {
        chart
            .draw_series(LineSeries::new(curve(y), style))?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let observed = zip(data.x.to_vec(), data.y.to_vec());
    chart
        .draw_series(observed.map(|point| Circle::new(point, 3, BLACK.filled())))?
        .label("observed")
        .legend(|(x, y)| Circle::new((x + 10, y), 3, BLACK.filled()));
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperMiddle).label_font((FONT, 15)).draw()?;
    Ok(area.present()?)
}
