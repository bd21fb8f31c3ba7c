//! A plot of a reduction's size over time, as SVG.

use plotters::prelude::*;

/// Both read well on a light page and on a dark one.
const INK: RGBColor = RGBColor(128, 134, 144);
const LINE: RGBColor = RGBColor(56, 132, 230);

/// `None` for a history in which nothing shrank.
pub fn svg(history: &[(f64, usize)]) -> Option<String> {
    let sizes = || history.iter().map(|(_, instructions)| (*instructions).max(1));
    let (least, most, seconds) = (sizes().min()? as f64, sizes().max()? as f64, history.last()?.0.max(0.001));
    if least == most {
        return None;
    }
    let levels = history.iter().zip(sizes()).zip(history.iter().skip(1).chain(history.last()));
    let steps = levels.flat_map(|((from, size), to)| [(from.0, size as f64), (to.0, size as f64)]);
    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (560, 260)).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(14).x_label_area_size(44).y_label_area_size(66);
        let mut chart = builder.build_cartesian_2d(0.0..seconds, (least * 0.7..most * 1.4).log_scale()).ok()?;
        let font = ("sans-serif", 17).into_font().color(&INK);
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh().max_light_lines(0).bold_line_style(INK.mix(0.25)).axis_style(INK).label_style(font);
        mesh.x_labels(6)
            .y_label_formatter(&|size| format!("{size:.0}"))
            .x_desc("seconds")
            .y_desc("instructions")
            .draw()
            .ok()?;
        chart.draw_series(LineSeries::new(steps, LINE.stroke_width(2))).ok()?;
    }
    Some(text)
}
