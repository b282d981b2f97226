//! Draws calls per second, side by side.

use std::fmt::{self, Write};

use crate::report::Row;
use crate::workloads::Protocol;

const LEFT: f64 = 140.0;
const BARS: f64 = 480.0;
const BAR_HEIGHT: usize = 18;

pub fn draw(groups: &[Vec<Row<'_>>]) -> Result<String, fmt::Error> {
    let is_race = |rows: &&Vec<Row<'_>>| {
        let workload = rows[0].workload;
        rows.iter().any(|row| row.contender.is_peer())
            && workload.pace.is_none()
            && !workload.once_each
            && workload.protocol == Protocol::Grpc
    };
    let speed = |row: &Row<'_>| row.median(|round| round.per_second);
    let fastest = groups.iter().filter(is_race).flatten().map(speed).fold(1.0, f64::max);
    let (mut shapes, mut y) = (String::new(), 40);
    for rows in groups.iter().filter(is_race) {
        writeln!(
            shapes,
            r#"<text x="10" y="{}" font-weight="bold">{}, {:?}</text>"#,
            y + 13,
            rows[0].workload.name,
            rows[0].workload.store
        )?;
        for (row, colour) in rows.iter().zip(["#1f6fb2", "#999", "#bbb"]) {
            let width = BARS * speed(row) / fastest;
            writeln!(
                shapes,
                r#"<rect x="{LEFT}" y="{y}" width="{width:.0}" height="{}" fill="{colour}"/>"#,
                BAR_HEIGHT - 2
            )?;
            writeln!(
                shapes,
                r#"<text x="{:.0}" y="{}">{} {:.0}</text>"#,
                LEFT + width + 6.0,
                y + 13,
                row.contender.name(),
                speed(row)
            )?;
            y += BAR_HEIGHT;
        }
        y += BAR_HEIGHT / 2;
    }
    Ok(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {y}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/><text x="{LEFT}" y="24">Calls per second</text>
{shapes}</svg>
"##
    ))
}
