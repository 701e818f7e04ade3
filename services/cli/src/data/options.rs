//! What a user can say about data files, for `feed`, `run` and `diff` alike.

use anyhow::{Context, Result, bail, ensure};
use garoa_event::{Place, Schema};
use garoa_input::{DateOrder, Decimal, Layout, Spelling, TimeUnit, Zone};
use garoa_plan::Operator;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Data files")]
pub struct Options {
    /// The field of each column, or _ to skip one. The time may be named twice, for a date and a time of day [default: what the header says, or else the schema's order]
    #[arg(long, value_name = "[SOURCE=]FIELD,…")]
    columns: Vec<String>,
    /// A field to fill with the file's name, less its extension. A source's `sender` field needs no such flag
    #[arg(long, value_name = "FIELD")]
    from_name: Vec<String>,
    /// What stands between columns [default: a comma, a semicolon, | or a tab]
    #[arg(long, visible_alias = "delimiter", value_name = "CHARACTER", value_parser = separator)]
    separator: Option<u8>,
    /// A marker for no value, such as NA or -999. An empty cell is always one, and so is NaN for a number
    #[arg(long, value_name = "MARKER", allow_hyphen_values = true)]
    missing: Vec<String>,
    /// The decimal mark, where a file does not show it
    #[arg(long, value_name = "point|comma")]
    decimal: Option<Decimal>,
    /// The field to merge and pace by, for a source that has no `time` of its own
    #[arg(long, value_name = "FIELD")]
    time: Vec<String>,
    /// The order in dates such as 03/04/2026, where a file does not show it
    #[arg(long, value_name = "day-first|month-first")]
    dates: Option<DateOrder>,
    /// An unusual spelling of times, as for strptime, such as '%Y%m%d %H%M'
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<String>,
    /// What times that are numbers count: ns, us, ms, s, min, h, d or excel [default: the source's `time_unit`, or ms]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// The zone of times that have no offset, such as Asia/Shanghai or -03:00 [default: the source's `time_zone`, or UTC]
    #[arg(long, alias = "time-zone", allow_hyphen_values = true)]
    zone: Option<Zone>,
    /// Take the files one after another and as they are, and not in time order
    #[arg(long)]
    pub keep_order: bool,
}

/// A source, with the fields that its files are read for.
pub struct Source<'a> {
    pub operator: &'a Operator,
    pub schema: Schema,
}

impl Options {
    /// One for each source. A flag that names a field is for the sources that have it.
    pub fn layouts(&self, sources: &[Source]) -> Result<Vec<Layout>> {
        let layouts = sources.iter().map(|source| self.layout(source)).collect::<Result<Vec<_>>>()?;
        for name in self.from_name.iter().chain(&self.time) {
            let known =
                Vec::from_iter(sources.iter().map(|it| format!("`{}` has {}", it.operator.name, it.schema)));
            ensure!(
                layouts.iter().any(|it| it.field(name).is_some()),
                "there is no field `{name}`; {}",
                known.join("; ")
            );
        }
        for name in self.time.iter().filter(|name| {
            !layouts.iter().any(|it| it.time().is_some() && it.time() == it.field(name).as_ref())
        }) {
            eprintln!("warning: `--time {name}` is ignored, since its source has another field for the time");
        }
        for (name, _) in self.columns.iter().filter_map(|columns| columns.split_once('=')) {
            ensure!(
                sources.iter().any(|it| it.operator.name == name),
                "--columns: `{name}` is not a source that is given data"
            );
        }
        Ok(layouts)
    }

    fn layout(&self, Source { operator, schema }: &Source) -> Result<Layout> {
        let Options { separator, missing, decimal, dates, time_format, time_unit, zone, .. } = self.clone();
        let spelling = Spelling {
            missing,
            decimal,
            dates,
            time_format,
            time_unit,
            time_zone: zone,
            ..Spelling::default()
        };
        let (name, operator) =
            (&operator.name, Operator { output: schema.clone(), ..Operator::clone(operator) });
        let mut layout =
            Layout { spelling, separator, ..Layout::new(operator.decoder().context("it is no source")?) };
        let [order_by, from_name] =
            [&self.time, &self.from_name].map(|names| names.iter().find_map(|name| layout.field(name)));
        (layout.order_by, layout.from_name) = (order_by.filter(|_| layout.time().is_none()), from_name);
        layout.clock = operator.source().and_then(|source| schema.place(source.clock_key.as_ref()?));

        let own = self.columns.iter().find_map(|it| it.strip_prefix(name.as_str())?.strip_prefix('='));
        let columns = own.or(self.columns.iter().map(String::as_str).find(|it| !it.contains('=')));
        let columns = columns.map(|list| fields(list, &layout)).transpose();
        Ok(Layout { columns: columns.with_context(|| format!("--columns for `{name}`"))?, ..layout })
    }
}

fn fields(list: &str, layout: &Layout) -> Result<Vec<Option<Place>>> {
    let mut columns = Vec::new();
    for name in list.split(',').map(str::trim) {
        match layout.field(name) {
            None if !["", "_", "-"].contains(&name) => {
                bail!("there is no field `{name}` in ({}); `_` skips a column", layout.schema())
            }
            field @ Some(_)
                if columns.iter().filter(|it| **it == field).count()
                    > usize::from(field.as_ref() == layout.time()) =>
            {
                bail!("`{name}` is named twice")
            }
            field => columns.push(field),
        }
    }
    Ok(columns)
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected one ASCII character, `tab` or `space`"),
    }
}
